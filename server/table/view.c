#include "server/table/view.h"

#include <stdlib.h>

static const struct stream *stream_at(const struct deque *streams, size_t slot)
{
    return *(struct stream **)deque_at(streams, slot);
}

struct view *view_create(const struct start_rule *rule, const struct deque *streams)
{
    struct view *view = calloc(1, sizeof *view);
    if (!view)
        return NULL;
    view->rule = *rule;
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
    mass_tree_free(&view->masses);
    free(view);
}

static uint64_t starts_in(const struct view *view, const struct stream *stream, size_t segment)
{
    return starts_count(&view->rule, segment_starts(&view->rule, stream, segment));
}

static bool follow_ends(const struct view *view, struct deque *running, const struct stream *stream)
{
    while (running->count > 0 && running->popped < stream->ends.popped)
        deque_pop_first(running);
    running->popped = stream->ends.popped;
    for (size_t i = running->count; i + 1 < segment_count(&view->rule, stream); i++) {
        uint64_t count = i == 0 ? 0 : deque_key(running, i - 1) + starts_in(view, stream, i);
        if (!deque_push(running, &count))
            return false;
    }
    return true;
}

bool view_update(struct view *view, const struct stream *stream)
{
    if (stream->slot >= view->slots)
        return false;
    struct deque *running = &view->running[stream->slot];
    if (!follow_ends(view, running, stream))
        return false;
    uint64_t starts = starts_in(view, stream, 0);
    if (running->count > 0)
        starts += deque_key(running, running->count - 1) - deque_key(running, 0) +
                  starts_in(view, stream, running->count);
    size_t node = view->slots + stream->slot;
    view->tree[node] = starts;
    for (node /= 2; node > 0; node /= 2)
        view->tree[node] = view->tree[2 * node] + view->tree[2 * node + 1];
    return true;
}

struct draw view_draw(const struct view *view, const struct deque *streams, uint64_t number)
{
    INVARIANT(number < view_starts(view));
    size_t node = 1;
    while (node < view->slots) {
        node *= 2;
        if (number >= view->tree[node])
            number -= view->tree[node++];
    }
    const struct stream *stream = stream_at(streams, node - view->slots);
    uint64_t leading = starts_in(view, stream, 0);
    size_t segment = 0;
    if (number >= leading) {
        const struct deque *running = &view->running[stream->slot];
        number = number - leading + deque_key(running, 0);
        segment = deque_count_below(running, number + 1);
        number -= deque_key(running, segment - 1);
    }
    uint64_t start =
        segment_starts(&view->rule, stream, segment).from + number * view->rule.shape.stride;
    return start_draw(&view->rule, stream, start);
}
