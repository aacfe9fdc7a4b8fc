#include "server/table/eviction.h"

#include <math.h>

static struct stream **place(const struct eviction_queue *queue, size_t index)
{
    return deque_at(&queue->heap, index);
}

static bool is_older(const struct stream *a, const struct stream *b)
{
    return a->age != b->age ? a->age < b->age : a->ordinal < b->ordinal;
}

static void put(struct eviction_queue *queue, size_t index, struct stream *stream)
{
    *place(queue, index) = stream;
    stream->queue_index = index;
}

void eviction_update(struct eviction_queue *queue, struct stream *stream)
{
    stream->age = stream->first < stream->end ? stream_arrival(stream, stream->first) : INFINITY;
    size_t index = stream->queue_index;
    for (; index > 0 && is_older(stream, *place(queue, (index - 1) / 2)); index = (index - 1) / 2)
        put(queue, index, *place(queue, (index - 1) / 2));
    for (size_t child; (child = 2 * index + 1) < queue->heap.count; index = child) {
        if (child + 1 < queue->heap.count &&
            is_older(*place(queue, child + 1), *place(queue, child)))
            child++;
        if (!is_older(*place(queue, child), stream))
            break;
        put(queue, index, *place(queue, child));
    }
    put(queue, index, stream);
}

bool eviction_add(struct eviction_queue *queue, struct stream *stream)
{
    stream->queue_index = queue->heap.count;
    if (!deque_push(&queue->heap, &stream))
        return false;
    eviction_update(queue, stream);
    return true;
}

void eviction_remove(struct eviction_queue *queue, struct stream *stream)
{
    struct stream *last = *place(queue, --queue->heap.count);
    if (last != stream) {
        last->queue_index = stream->queue_index;
        eviction_update(queue, last);
    }
}

struct stream *eviction_next(const struct eviction_queue *queue, uint64_t *rows)
{
    struct stream *stream = *place(queue, 0);
    const struct chunk *chunk =
        deque_at(&stream->chunks, stream_chunk_index(stream, stream->first));
    *rows = chunk->first + chunk->rows - stream->first;
    /* A chunk that filled slowly holds new rows too, which other streams' rows may be older than.
     */
    if (chunk->arrival.first != chunk->arrival.last)
        *rows = min_u64(*rows, divide_up(chunk->rows, 16));
    return stream;
}
