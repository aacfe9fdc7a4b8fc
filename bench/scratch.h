/* A temporary folder that does not outlive its users, however they end.
 *
 * A janitor process waits on a pipe that this process and its later children hold open, and removes
 * the folder when the last of them has gone. That covers a crash and SIGKILL, as no handler can. */
#ifndef BENCH_SCRATCH_H
#define BENCH_SCRATCH_H

#include <limits.h>
#include <sys/types.h>

#include "base/error.h"

struct scratch {
    char path[PATH_MAX];
    pid_t janitor; /* 0: there is no folder */
    int lifeline;
};

/* Whether `folder` is writable and on a local disk. A store in a filesystem that is RAM would never
 * be read from a disk, nor leave memory. */
bool scratch_suits(const char *folder);

/* Makes the folder in `parent`, or if that is NULL in a temporary place that is on a disk. It
 * forks, so call it while no other thread runs. */
replayd_status scratch_create(struct scratch *scratch, const char *parent, replayd_error *error);

/* Returns when the folder is gone; end the children first. Safe in a signal handler. */
void scratch_remove(struct scratch *scratch);

#endif
