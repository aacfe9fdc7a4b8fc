#include "server/table/starts.h"

struct segment {
    uint64_t from, to;
    bool has_head;
    unsigned end_kind; /* 0 while it may still grow */
};

bool start_rules_equal(const struct start_rule *a, const struct start_rule *b)
{
    return memcmp(&a->shape, &b->shape, sizeof a->shape) == 0 &&
           a->last_row_acts == b->last_row_acts;
}

size_t segment_count(const struct start_rule *rule, const struct stream *stream)
{
    return rule->shape.kind == SHAPE_WINDOW_ACROSS ? 1 : stream->ends.count + 1;
}

static size_t segment_index(const struct start_rule *rule, const struct stream *stream,
                            uint64_t position)
{
    return segment_count(rule, stream) == 1
               ? 0
               : deque_count_below(&stream->ends, end_at(position + 1, 0));
}

static struct segment segment_at(const struct start_rule *rule, const struct stream *stream,
                                 size_t index)
{
    struct segment segment = {stream->first, stream->end, stream->first == 0,
                              stream->owner ? 0 : END_TRUNCATED};
    if (index > 0) {
        segment.from = end_position(deque_key(&stream->ends, index - 1));
        segment.has_head = true;
    }
    if (index + 1 < segment_count(rule, stream)) {
        segment.to = end_position(deque_key(&stream->ends, index));
        segment.end_kind = end_kind(deque_key(&stream->ends, index));
    }
    return segment;
}

/* Where an ended segment's last transition leads: to its last row, or to nothing just after it. */
static uint64_t last_observation(const struct start_rule *rule, struct segment segment)
{
    return segment.end_kind == END_TERMINATED && rule->last_row_acts ? segment.to
                                                                     : excess(segment.to, 1);
}

struct starts segment_starts(const struct start_rule *rule, const struct stream *stream,
                             size_t index)
{
    const struct shape *shape = &rule->shape;
    struct segment segment = segment_at(rule, stream, index);
    uint64_t from = segment.from + (segment.has_head ? 0 : shape->history);
    uint64_t to = shape->kind != SHAPE_TRANSITION ? excess(segment.to + 1, shape->length)
                  : segment.end_kind              ? last_observation(rule, segment)
                                                  : excess(segment.to, shape->length);
    return (struct starts){round_up(from, shape->stride), to};
}

uint64_t starts_count(const struct start_rule *rule, struct starts starts)
{
    return divide_up(excess(starts.to, starts.from), rule->shape.stride);
}

struct starts starts_from(const struct start_rule *rule, const struct stream *stream,
                          uint64_t position, uint64_t limit)
{
    position = round_up(position, rule->shape.stride);
    for (size_t i = segment_index(rule, stream, position); i < segment_count(rule, stream); i++) {
        struct starts starts = segment_starts(rule, stream, i);
        starts = (struct starts){max_u64(starts.from, position), min_u64(starts.to, limit)};
        if (starts.from < starts.to)
            return starts;
        if (segment_at(rule, stream, i).to >= limit)
            break;
    }
    return (struct starts){0};
}

uint64_t segment_first(const struct start_rule *rule, const struct stream *stream,
                       uint64_t position)
{
    return segment_at(rule, stream, segment_index(rule, stream, position)).from;
}

uint64_t segment_end(const struct start_rule *rule, const struct stream *stream, uint64_t position)
{
    size_t index = segment_index(rule, stream, position);
    return index + 1 < segment_count(rule, stream) ? segment_at(rule, stream, index).to
                                                   : UINT64_MAX;
}

struct draw start_draw(const struct start_rule *rule, const struct stream *stream, uint64_t start)
{
    const struct shape *shape = &rule->shape;
    struct draw draw = {{stream->id, start, 0, shape->length}};
    if (shape->kind != SHAPE_TRANSITION)
        return draw;
    struct segment segment = segment_at(rule, stream, segment_index(rule, stream, start));
    uint64_t last = last_observation(rule, segment);
    draw.steps = (uint32_t)min_u64(shape->length, last - start);
    draw.terminated = segment.end_kind & END_TERMINATED && start + draw.steps == last;
    draw.stretch.before = (uint32_t)min_u64(shape->history, start - segment.from);
    draw.stretch.rows = (uint32_t)min_u64(draw.steps + 1, segment.to - start);
    return draw;
}
