/* The command line of `replayd-bench run`. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include "base/error.h"

struct options {
    char *const *paths; /* at least one, then NULL */
    const char *ram_gb; /* as typed, for the server; NULL: its default */
    const char *dir;    /* NULL: a temporary folder on a disk */
    const char *device; /* NULL: the host */
    uint64_t steps;
    uint64_t capacity;    /* REPLAYD_UNLIMITED unless given */
    uint64_t flush_every; /* 0: only the writer's own flushes */
    uint64_t batch_size, length;
    replayd_compression compression;
    double seconds, work_ms;
    bool json, help;
};

extern const char options_usage[];

/* `arguments[0]` is the command's name. `options` points into them. */
replayd_status options_parse(int count, char **arguments, struct options *options,
                             replayd_error *error);

#endif
