#include "server/store/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define DATA_NAME "data.mdb"
#define READERS_NAME "lock.mdb"

/* A new folder survives a power loss only once its parent is synced. */
static void make_folder(const char *path, mode_t mode)
{
    char parent[PATH_MAX + 4];
    snprintf(parent, sizeof parent, "%s/..", path);
    int descriptor = mkdir(path, mode) == 0 ? open(parent, O_RDONLY | O_CLOEXEC) : -1;
    if (descriptor >= 0) {
        fsync(descriptor);
        close(descriptor);
    }
}

replayd_status folder_open(struct folder *folder, const char *path, replayd_error *error)
{
    char parent[PATH_MAX];
    for (const char *slash = path; (slash = strchr(slash + 1, '/')) && slash[1];) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        make_folder(parent, 0777);
    }
    make_folder(path, 0700);
    int making = errno;
    *folder = (struct folder){path, open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    if (folder->descriptor < 0)
        return FAIL(error, REPLAYD_SYSTEM, "cannot use \"%s\" as the store's folder: %s", path,
                    strerror(errno == ENOENT ? making : errno));
    if (flock(folder->descriptor, LOCK_EX | LOCK_NB) == 0)
        return REPLAYD_OK;
    int locking = errno;
    folder_close(folder);
    if (locking != EWOULDBLOCK)
        return FAIL(error, REPLAYD_SYSTEM, "cannot lock \"%s\": %s", path, strerror(locking));
    return FAIL(error, REPLAYD_EXISTS,
                "the store in \"%s\" is in use by another replayd; connect to that one, or pass "
                "another --dir",
                path);
}

void folder_close(struct folder *folder)
{
    if (folder->descriptor >= 0)
        close(folder->descriptor);
    folder->descriptor = -1;
}

void folder_remove(const struct folder *folder)
{
    unlinkat(folder->descriptor, DATA_NAME, 0);
    unlinkat(folder->descriptor, READERS_NAME, 0);
    rmdir(folder->path);
}

uint64_t folder_data_bytes(const struct folder *folder)
{
    struct stat status;
    return fstatat(folder->descriptor, DATA_NAME, &status, 0) == 0 ? (uint64_t)status.st_size : 0;
}

uint64_t folder_free_bytes(const struct folder *folder)
{
    struct statfs status;
    return fstatfs(folder->descriptor, &status) == 0 ? status.f_bavail * (uint64_t)status.f_frsize
                                                     : 0;
}

bool folder_is_in_ram(const struct folder *folder)
{
    struct statfs status;
    return fstatfs(folder->descriptor, &status) == 0 && status.f_type == TMPFS_MAGIC;
}
