/* Which stream gives up rows next: the one whose first row is oldest. */
#ifndef SERVER_TABLE_EVICTION_H
#define SERVER_TABLE_EVICTION_H

#include "server/table/stream.h"

/* A binary heap of streams, with empty ones last. */
struct eviction_queue {
    struct deque heap;
};

#define EVICTION_QUEUE_INIT ((struct eviction_queue){DEQUE_OF(struct stream *)})

bool eviction_add(struct eviction_queue *queue, struct stream *stream);
void eviction_remove(struct eviction_queue *queue, struct stream *stream);

/* Call after any change to a stream's rows. */
void eviction_update(struct eviction_queue *queue, struct stream *stream);

/* The stream to trim, and how many rows it gives before the choice should be made again. Some
 * stream must have rows. */
struct stream *eviction_next(const struct eviction_queue *queue, uint64_t *rows);

#endif
