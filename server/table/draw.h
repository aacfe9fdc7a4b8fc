/* Drawing windows: from a request to the stored chunks that hold its rows. */
#ifndef SERVER_TABLE_DRAW_H
#define SERVER_TABLE_DRAW_H

#include "server/table/table.h"

/* Where a chunk lies in the store. */
struct location {
    uint64_t serial;
    uint32_t offset, bytes;
};

struct drawn_slice {
    uint32_t draw, offset; /* as in struct wire_slice */
    struct slice slice;
    struct location location;
};

struct draw {
    struct buffer slices; /* of struct drawn_slice */
    struct buffer flags;  /* a byte for each of their rows */
};

/* Replaces `draw` with the request's first slices: at least one, and about `bytes` of them. Call
 * under the table's lock. REPLAYD_TIMEOUT means that there is no valid window yet. */
replayd_status table_draw(struct table *table, const struct wire_sample *request, uint64_t bytes,
                          struct draw *draw, replayd_error *error);

#endif
