/* Decodes the slices of one reply into a batch, on the calling thread and as many of the pool's as
 * the work is worth. */
#ifndef CLIENT_SAMPLER_DECODE_H
#define CLIENT_SAMPLER_DECODE_H

#include "client/sampler/layout.h"
#include "client/table.h"

struct decoder;

/* `table`, which has its schema, and `layout` must outlive it. NULL if memory ran out. */
struct decoder *decoder_create(const replayd_table *table, const struct layout *layout);
void decoder_free(struct decoder *decoder);

/* Each slice's `draw` is its row in the batch, and it lies within that row. */
replayd_status decoder_run(struct decoder *decoder, const struct wire_slice *slices, size_t count,
                           uint8_t *batch, replayd_error *error);

#endif
