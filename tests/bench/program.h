/* Runs one of the built programs as a user would, and keeps what it prints. */
#ifndef TESTS_BENCH_PROGRAM_H
#define TESTS_BENCH_PROGRAM_H

#include <sys/types.h>

#include "tests/bench/files.h"

struct program {
    pid_t pid; /* it leads a process group, as a shell's job does */
    char out[8192], err[8192];
    int out_file, err_file;
};

/* `arguments` starts with the program's path and ends in NULL. */
void program_start(struct program *program, const char *const *arguments);

/* Fills in `out` and `err`, and fails the test unless the program ends with `status`, which
 * is 128 + N for signal N. */
void program_expect(struct program *program, int status);

/* program_run(&program, 0, BIN_DIR "/replayd-bench", "--help") */
#define program_run(program, status, ...)                                                          \
    (program_start(program, (const char *const[]){__VA_ARGS__, NULL}),                             \
     program_expect(program, status))

/* The first number that has this key in the JSON that it printed. */
double program_figure(const struct program *program, const char *key);

/* Whether they differ only by rounding. */
bool is_close(double a, double b);

#endif
