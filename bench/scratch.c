#include "bench/scratch.h"

#include <errno.h>
#include <ftw.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/numbers.h"

bool scratch_suits(const char *folder)
{
    struct statfs filesystem;
    return access(folder, W_OK | X_OK) == 0 && statfs(folder, &filesystem) == 0 &&
           filesystem.f_type != TMPFS_MAGIC && filesystem.f_type != RAMFS_MAGIC &&
           filesystem.f_type != NFS_SUPER_MAGIC;
}

static const char *default_parent(void)
{
    const char *const choices[] = {getenv("TMPDIR"), "/var/tmp", "/tmp", "."};
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if (choices[i] && scratch_suits(choices[i]))
            return choices[i];
    return NULL;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static _Noreturn void be_janitor(const char *path, int lifeline)
{
    /* Out of reach of what ends the others: a signal to their group, or to their name. */
    setsid();
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);

    char nothing;
    bool alone = read(lifeline, &nothing, 1) == 0;
    _exit(alone && nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0 ? 0 : 1);
}

static bool start_janitor(struct scratch *scratch)
{
    int ends[2];
    if (pipe(ends) != 0)
        return false;
    pid_t janitor = fork();
    if (janitor == 0) {
        close(ends[1]);
        be_janitor(scratch->path, ends[0]);
    }
    close(ends[0]);
    if (janitor < 0) {
        close(ends[1]);
        return false;
    }
    scratch->lifeline = ends[1];
    scratch->janitor = janitor;
    return true;
}

replayd_status scratch_create(struct scratch *scratch, const char *parent, replayd_error *error)
{
    parent = parent ? parent : default_parent();
    if (!parent)
        return FAIL(error, REPLAYD_SYSTEM,
                    "none of $TMPDIR, /var/tmp, /tmp and . is a writable folder on a disk; "
                    "name one with --dir");
    snprintf(scratch->path, sizeof scratch->path, "%s/replayd-bench-XXXXXX", parent);
    if (!mkdtemp(scratch->path))
        return FAIL(error, REPLAYD_SYSTEM, "cannot make a store in %s: %s; change --dir", parent,
                    strerror(errno));
    if (start_janitor(scratch))
        return REPLAYD_OK;
    error_format(error, "cannot start a process: %s", strerror(errno));
    rmdir(scratch->path);
    return REPLAYD_SYSTEM;
}

void scratch_remove(struct scratch *scratch)
{
    if (!scratch->janitor)
        return;
    close(scratch->lifeline);
    waitpid(scratch->janitor, NULL, 0);
    scratch->janitor = 0;
}
