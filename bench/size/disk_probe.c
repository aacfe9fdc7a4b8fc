#include "bench/size/disk_probe.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/random.h"
#include "base/thread.h"
#include "bench/progress.h"

#define FILE_BYTES (16 * MB)
#define PIECE_BYTES MB /* the most that the server reads for one reply */
#define PAGE_BYTES (4 * KB)

/* Noise, because some filesystems and disks compress. */
static bool fill(int file, uint64_t *piece)
{
    for (uint64_t at = 0; at < FILE_BYTES; at += PIECE_BYTES) {
        for (size_t i = 0; i < PIECE_BYTES / sizeof *piece; i++)
            piece[i] = random_at(at, i);
        errno = ENOSPC; /* for a short write, which sets none */
        if (write(file, piece, PIECE_BYTES) != PIECE_BYTES)
            return false;
    }
    return fdatasync(file) == 0;
}

static off_t place(uint64_t number, size_t bytes)
{
    return (off_t)random_below(random_at(0, number), FILE_BYTES - bytes);
}

/* Reads the ranges from `first` up to `end`, with nothing cached. Adds the time that took. */
static bool read_cold(int file, uint64_t first, uint64_t end, size_t bytes, void *piece,
                      double *seconds)
{
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    double began = clock_now();
    for (uint64_t number = first; number < end; number++)
        posix_fadvise(file, place(number, bytes), (off_t)bytes, POSIX_FADV_WILLNEED);
    for (uint64_t number = first; number < end; number++)
        if (pread(file, piece, bytes, place(number, bytes)) < 0)
            return false;
    *seconds += clock_now() - began;
    return true;
}

replayd_status disk_probe(const char *folder, double read_bytes, uint64_t in_flight, double seconds,
                          double *read_seconds, replayd_error *error)
{
    char path[PATH_MAX + 8];
    snprintf(path, sizeof path, "%s/probe", folder);
    uint64_t *piece = malloc(PIECE_BYTES);
    if (!piece)
        return FAIL_NO_MEMORY(error);
    int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool works = file >= 0 && fill(file, piece);
    posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM);

    double pieces = ceil(read_bytes / PIECE_BYTES), spent = 0;
    size_t bytes = (size_t)ceil(read_bytes / pieces);
    in_flight = min_u64(in_flight, PIECE_BYTES / max_u64(bytes, PAGE_BYTES));
    uint64_t reads = 0;
    for (double end = clock_now() + seconds; works && (reads == 0 || clock_now() < end);
         reads += in_flight) {
        works = read_cold(file, reads, reads + in_flight, bytes, piece, &spent);
        progress_show("probing the disk", spent / seconds);
    }
    *read_seconds = spent / (double)reads * pieces;
    replayd_status status =
        works ? REPLAYD_OK
              : FAIL(error, REPLAYD_SYSTEM, "cannot probe the disk with %s: %s; change --dir", path,
                     strerror(errno));
    if (file >= 0)
        close(file);
    free(piece);
    return status;
}
