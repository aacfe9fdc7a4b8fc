#include "server/table/view.h"

#include <stdlib.h>

static const struct stream *stream_at(const struct deque *streams, size_t slot)
{
    return *(struct stream **)deque_at(streams, slot);
}

struct view *view_create(struct window_shape shape, const struct deque *streams)
{
    struct view *view = calloc(1, sizeof *view);
    if (!view)
        return NULL;
    view->shape = shape;
    view->slots = max_u64(streams->capacity, 1);
    view->tree = calloc(2 * view->slots, sizeof *view->tree);
    view->running = calloc(view->slots, sizeof *view->running);
    bool whole = view->tree && view->running;
    for (size_t slot = 0; whole && slot < view->slots; slot++)
        view->running[slot] = DEQUE_OF(uint64_t);
    for (size_t slot = 0; whole && slot < streams->count; slot++)
        whole = view_update(view, stream_at(streams, slot));
    if (!whole) {
        view_free(view);
        return NULL;
    }
    return view;
}

void view_free(struct view *view)
{
    if (!view)
        return;
    for (size_t slot = 0; view->running && slot < view->slots; slot++)
        deque_free(&view->running[slot]);
    free(view->running);
    free(view->tree);
    free(view);
}

static uint64_t windows_in(const struct view *view, uint64_t from, uint64_t to)
{
    return excess(to - from + 1, view->shape.length);
}

static uint64_t end_of(const struct stream *stream, size_t index)
{
    return end_position(deque_key(&stream->ends, index));
}

static bool follow_ends(const struct view *view, struct deque *running, const struct stream *stream)
{
    while (running->count > 0 && running->popped < stream->ends.popped)
        deque_pop_first(running);
    running->popped = stream->ends.popped;
    for (size_t i = running->count; i < stream->ends.count; i++) {
        uint64_t count = i == 0 ? 0
                                : deque_key(running, i - 1) +
                                      windows_in(view, end_of(stream, i - 1), end_of(stream, i));
        if (!deque_push(running, &count))
            return false;
    }
    return true;
}

/* The windows before the first end that bounds them: all of the stream's, if none does. */
static uint64_t leading_windows(const struct view *view, const struct stream *stream)
{
    bool bounded = view->running[stream->slot].count > 0;
    return windows_in(view, stream->first, bounded ? end_of(stream, 0) : stream->end);
}

bool view_update(struct view *view, const struct stream *stream)
{
    if (stream->slot >= view->slots)
        return false;
    struct deque *running = &view->running[stream->slot];
    if (!view->shape.cross_episodes && !follow_ends(view, running, stream))
        return false;
    uint64_t windows = leading_windows(view, stream);
    if (running->count > 0)
        windows += deque_key(running, running->count - 1) - deque_key(running, 0) +
                   windows_in(view, end_of(stream, running->count - 1), stream->end);
    size_t node = view->slots + stream->slot;
    view->tree[node] = windows;
    for (node /= 2; node > 0; node /= 2)
        view->tree[node] = view->tree[2 * node] + view->tree[2 * node + 1];
    return true;
}

struct window view_window(const struct view *view, const struct deque *streams, uint64_t number)
{
    INVARIANT(number < view_windows(view));
    size_t node = 1;
    while (node < view->slots) {
        node *= 2;
        if (number >= view->tree[node])
            number -= view->tree[node++];
    }
    const struct stream *stream = stream_at(streams, node - view->slots);
    uint64_t leading = leading_windows(view, stream);
    if (number < leading)
        return (struct window){stream, stream->first + number};
    const struct deque *running = &view->running[stream->slot];
    number = number - leading + deque_key(running, 0);
    size_t episode = deque_count_below(running, number + 1) - 1;
    return (struct window){stream, end_of(stream, episode) + number - deque_key(running, episode)};
}
