/* The data file of a server on this machine. A learner that has it open reads most blocks itself,
 * straight from the page cache: one copy, where the socket makes three.
 *
 * Nothing holds those bytes in place once the server has answered. If their steps are evicted and
 * the pages reused, the blocks fail their checksums, which cover a block's stream and position.
 * They are then asked for again like damaged ones, with no gaps. */
#ifndef CLIENT_SAMPLER_LOCAL_FILE_H
#define CLIENT_SAMPLER_LOCAL_FILE_H

#include "client/connection/address.h"
#include "proto/sampling.h"

struct local_file {
    int descriptor;
    uint64_t mark; /* 0 if there is none */
};

/* Looks beside an ipc socket. The server says by the mark whether that is its file. */
struct local_file local_file_open(const struct address *address);
void local_file_close(struct local_file file);

/* A slice's blocks, whole. If it has gaps, they are put together in `scratch`. The result is failed
 * if they cannot be read. */
struct span local_file_fill_gaps(struct local_file file, const struct wire_slice *slice,
                                 struct buffer *scratch);

#endif
