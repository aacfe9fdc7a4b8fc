/* Decodes the slices of one reply into a batch, on the calling thread and as many of the pool's as
 * the work is worth. */
#ifndef CLIENT_SAMPLER_DECODE_H
#define CLIENT_SAMPLER_DECODE_H

#include "client/sampler/layout.h"
#include "client/table.h"

/* A slice, with the draw that it is part of. */
struct part {
    struct wire_slice wire;
    size_t draw;
    uint32_t steps; /* from the draw's start to its successor */
};

struct decoder;

/* `table`, which has its schema, and `layout` must outlive it. NULL if memory ran out. */
struct decoder *decoder_create(const replayd_table *table, const struct layout *layout);
void decoder_free(struct decoder *decoder);

replayd_status decoder_run(struct decoder *decoder, const struct part *parts, size_t count,
                           uint8_t *batch, replayd_error *error);

#endif
