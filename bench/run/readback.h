/* Copies a batch's bytes back from a GPU, so that what arrived there is what gets checked. */
#ifndef BENCH_RUN_READBACK_H
#define BENCH_RUN_READBACK_H

#include "base/error.h"

struct readback;

/* For use on the calling thread alone. Close `*readback` whatever the result. */
replayd_status readback_open(int device, struct readback **readback, replayd_error *error);

/* Copies on CUDA's default stream, and waits. `*copy` lasts until the next call. */
replayd_status readback_copy(struct readback *readback, const void *on_device, size_t bytes,
                             const void **copy, replayd_error *error);

void readback_close(struct readback *readback);

#endif
