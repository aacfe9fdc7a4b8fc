#include "server/table/turns.h"

#include "server/table/table.h"

struct lease {
    uint64_t stream, start;
    uint64_t sampler; /* 0 while it waits to be delivered again */
    uint64_t session, number;
};

/* A stream's next start. */
struct candidate {
    struct stream *stream;
    uint64_t start;
    double arrival;
};

void turns_free(struct turns *turns)
{
    buffer_free(&turns->leases);
    buffer_free(&turns->candidates);
}

static struct lease *leases_of(const struct turns *turns, size_t *count)
{
    *count = turns->leases.size / sizeof(struct lease);
    return (struct lease *)turns->leases.data;
}

/* Moves the cursor up to the next start, or else past the episodes that can have no more. */
static bool find_candidate(const struct start_rule *rule, enum cursor cursor,
                           struct candidate *candidate)
{
    struct stream *stream = candidate->stream;
    struct cursor_place *place = &stream->cursors[cursor];
    /* A stride does not carry over into the next episode. */
    if (place->last < place->next)
        place->next = min_u64(place->next, segment_end(rule, stream, place->last));
    if (place->next >= stream->end)
        return false;
    struct starts starts = starts_from(rule, stream, place->next, stream->end);
    place->last = place->next = max_u64(
        place->next, starts.to > 0 ? starts.from : segment_first(rule, stream, stream->end));
    if (starts.to == 0)
        return false;
    candidate->start = starts.from;
    /* It is as old as the last row that it needed. */
    candidate->arrival =
        stream_arrival(stream, min_u64(starts.from + rule->shape.length, stream->end) - 1);
    return true;
}

static uint32_t draw_new(struct table *table, const struct start_rule *rule, enum cursor cursor,
                         uint32_t advance, struct draw *draws, uint32_t wanted)
{
    struct buffer *found = &table->turns.candidates;
    buffer_clear(found);
    for (size_t slot = 0; slot < table->streams.count && wanted > 0; slot++) {
        struct candidate candidate = {table_stream_at(table, slot)};
        if (find_candidate(rule, cursor, &candidate))
            put_bytes(found, &candidate, sizeof candidate);
    }
    struct candidate *candidates = (struct candidate *)found->data;
    size_t count = found->size / sizeof *candidates;
    uint32_t drawn = 0;
    for (; drawn < wanted && count > 0; drawn++) {
        struct candidate *oldest = candidates;
        for (struct candidate *other = candidates + 1; other < candidates + count; other++)
            oldest = other->arrival < oldest->arrival ? other : oldest;
        draws[drawn] = start_draw(rule, oldest->stream, oldest->start);
        oldest->stream->cursors[cursor] =
            (struct cursor_place){oldest->start + advance, oldest->start};
        if (!find_candidate(rule, cursor, oldest))
            memmove(oldest, oldest + 1, (size_t)(candidates + --count - oldest) * sizeof *oldest);
    }
    return drawn;
}

uint32_t turns_draw_online(struct table *table, const struct start_rule *rule,
                           const struct draw_request *request, struct draw *draws)
{
    return draw_new(table, rule, CURSOR_ONLINE, request->advance, draws, request->count);
}

/* Drops the waiting leases that can no longer be drawn, as after a clear, and counts the others. */
static size_t prune_waiting(struct table *table, const struct start_rule *rule)
{
    size_t count, kept = 0, waiting = 0;
    struct lease *leases = leases_of(&table->turns, &count);
    for (size_t i = 0; i < count; i++) {
        const struct stream *stream = table_find_stream(table, leases[i].stream);
        if (leases[i].sampler ||
            (stream && starts_from(rule, stream, leases[i].start, leases[i].start + 1).to > 0)) {
            waiting += !leases[i].sampler;
            leases[kept++] = leases[i];
        }
    }
    table->turns.leases.size = kept * sizeof *leases;
    return waiting;
}

uint32_t turns_draw_fifo(struct table *table, const struct start_rule *rule, uint64_t session,
                         const struct draw_request *request, struct draw *draws)
{
    struct turns *turns = &table->turns;
    uint32_t waiting = (uint32_t)min_u64(prune_waiting(table, rule), request->count);
    turns->leases.failed = false;
    if (!buffer_reserve(&turns->leases, request->count * sizeof(struct lease)))
        return 0;
    uint32_t added =
        draw_new(table, rule, CURSOR_FIFO, request->advance, draws, request->count - waiting);
    for (uint32_t i = 0; i < added; i++)
        put_bytes(&turns->leases, &(struct lease){draws[i].stretch.stream, draws[i].stretch.start},
                  sizeof(struct lease));
    if (waiting + added < request->count)
        return waiting + added;
    size_t count;
    struct lease *lease = leases_of(turns, &count);
    for (uint32_t i = 0; i < request->count; lease++) {
        if (!lease->sampler) {
            *lease = (struct lease){lease->stream, lease->start, request->sampler, session,
                                    request->first + i};
            draws[i++] = start_draw(rule, table_find_stream(table, lease->stream), lease->start);
        }
    }
    return request->count;
}

void turns_settle(struct turns *turns, const struct settlement *settlement)
{
    size_t count, kept = 0;
    struct lease *leases = leases_of(turns, &count);
    for (size_t i = 0; i < count; i++) {
        bool held = leases[i].sampler == settlement->sampler;
        if (held && leases[i].number < settlement->delivered)
            continue;
        if (held && settlement->closing)
            leases[i].sampler = 0;
        leases[kept++] = leases[i];
    }
    turns->leases.size = kept * sizeof *leases;
}

void turns_end_session(struct turns *turns, uint64_t session)
{
    size_t count;
    struct lease *leases = leases_of(turns, &count);
    for (size_t i = 0; i < count; i++)
        if (leases[i].session == session)
            leases[i].sampler = 0;
}

void turns_free_consumed(struct table *table)
{
    const struct turns *turns = &table->turns;
    if (!turns->is_queue || turns->rule.shape.length == 0)
        return;
    for (size_t slot = 0; slot < table->streams.count; slot++) {
        struct candidate candidate = {table_stream_at(table, slot)};
        struct stream *stream = candidate.stream;
        bool is_spent = !find_candidate(&turns->rule, CURSOR_FIFO, &candidate) && !stream->owner &&
                        (stream->closed || turns->frees_tails);
        stream->needed_from = is_spent ? UINT64_MAX : stream->cursors[CURSOR_FIFO].next;
    }
    size_t count;
    const struct lease *leases = leases_of(turns, &count);
    for (size_t i = 0; i < count; i++) {
        struct stream *stream = table_find_stream(table, leases[i].stream);
        if (stream)
            stream->needed_from = min_u64(stream->needed_from, leases[i].start);
    }
    for (size_t slot = 0; slot < table->streams.count; slot++) {
        struct stream *stream = table_stream_at(table, slot);
        uint64_t first =
            min_u64(excess(stream->needed_from, turns->rule.shape.history), stream->end);
        if (first > stream->first)
            table_trim(table, stream,
                       max_u64(first, segment_first(&turns->rule, stream,
                                                    min_u64(stream->needed_from, stream->end))));
    }
}

/* A tail too short to draw is kept for its writer, unless the queue has been full for longer than a
 * writer that is alive takes to come back. */
void turns_tend(struct table *table, double now)
{
    struct turns *turns = &table->turns;
    if (!table->pacing.blocked || turns->unblocked_at == 0)
        turns->unblocked_at = now;
    turns->frees_tails = now - turns->unblocked_at > WIRE_LEASE_SECONDS;
    turns_free_consumed(table);
}
