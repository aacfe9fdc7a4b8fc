/* What a fuzz target defines. With clang, libFuzzer drives it; with any compiler, replay.c does. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include "base/bytes.h"

/* Aborts if something is wrong; otherwise returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Gives `take` some valid inputs. They are made by the product's own encoders and not stored, so
 * they reach just as deep after a format has changed. */
void fuzz_make_seeds(void (*take)(struct span seed));

#endif
