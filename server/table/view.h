/* Every valid window of one shape, numbered in the order of streams and then of positions.
 *
 * Drawing a number and finding its window is exact and takes logarithmic time, where rejection
 * sampling would stall when valid windows are rare. The numbering does not depend on how rows are
 * cut into chunks, so equal tables give equal draws. */
#ifndef SERVER_TABLE_VIEW_H
#define SERVER_TABLE_VIEW_H

#include "proto/wire.h"
#include "server/table/stream.h"

struct view {
    struct window_shape shape;
    size_t slots;   /* a power of two */
    uint64_t *tree; /* sums of windows: the root at 1, and each stream's at slots + its slot */
    /* For each slot, an entry for each of the stream's ends: a running count of the windows in the
     * episodes that lie between two ends. */
    struct deque *running;
};

/* `streams` is a deque of stream pointers, by slot. NULL if memory ran out. */
struct view *view_create(struct window_shape shape, const struct deque *streams);
void view_free(struct view *view);

/* Call after any change to a stream. False if the view cannot follow, and must be made again. */
bool view_update(struct view *view, const struct stream *stream);

static inline uint64_t view_windows(const struct view *view)
{
    return view->tree[1];
}

struct window {
    const struct stream *stream;
    uint64_t start;
};

struct window view_window(const struct view *view, const struct deque *streams, uint64_t number);

#endif
