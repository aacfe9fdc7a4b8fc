#include "server/table/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A retired stream is kept for a while, as its position is what makes a late retry harmless. */
enum { RETIRED_STREAMS_KEPT = 4096 };

struct table *table_create(uint32_t id, const char *name)
{
    struct table *table = calloc(1, sizeof *table);
    if (!table)
        return NULL;
    table->id = id;
    snprintf(table->name, sizeof table->name, "%s", name);
    pthread_mutex_init(&table->lock, NULL);
    table->limits.capacity = REPLAYD_UNLIMITED;
    table->streams = DEQUE_OF(struct stream *);
    table->forgotten = DEQUE_OF(uint64_t);
    table->eviction = EVICTION_QUEUE_INIT;
    list_init(&table->unsaved_streams);
    ledger_init(&table->ledger);
    return table;
}

static struct stream **stream_slot(const struct table *table, size_t slot)
{
    return deque_at(&table->streams, slot);
}

static void drop_views(struct table *table)
{
    for (size_t i = 0; i < TABLE_MAX_VIEWS; i++) {
        view_free(table->views[i]);
        table->views[i] = NULL;
    }
}

void table_free(struct table *table)
{
    if (!table)
        return;
    drop_views(table);
    for (size_t slot = 0; slot < table->streams.count; slot++)
        stream_free(*stream_slot(table, slot), &table->ledger);
    ledger_forget(&table->ledger, UINT64_MAX);
    deque_free(&table->streams);
    deque_free(&table->forgotten);
    deque_free(&table->eviction.heap);
    map_free(&table->streams_by_id);
    schema_free(table->schema);
    pthread_mutex_destroy(&table->lock);
    free(table);
}

static bool is_retired(const struct stream *stream)
{
    return stream->first == stream->end && stream->owner == 0;
}

/* Adds a stream's share of the totals, or with a sign of -1 takes it away. */
static void count_stream(struct table *table, const struct stream *stream, int64_t sign)
{
    struct table_totals *totals = &table->totals;
    totals->items += (uint64_t)sign * (stream->end - stream->first);
    totals->episodes += (uint64_t)sign * stream_episodes(stream);
    totals->ends += (uint64_t)sign * stream->ends.count;
    totals->chunks += (uint64_t)sign * stream->chunks.count;
    totals->pieces += (uint64_t)sign * stream->pieces;
    totals->positions += (uint64_t)sign * stream->end;
    totals->retired += (uint64_t)sign * is_retired(stream);
}

/* Every change to a stream lies between these two. */
static void before_change(struct table *table, const struct stream *stream)
{
    count_stream(table, stream, -1);
}

static void after_change(struct table *table, struct stream *stream)
{
    count_stream(table, stream, 1);
    eviction_update(&table->eviction, stream);
    for (size_t i = 0; i < TABLE_MAX_VIEWS && table->views[i]; i++)
        if (!view_update(table->views[i], stream))
            drop_views(table);
}

static void mark_unsaved(struct table *table, struct stream *stream)
{
    if (list_is_empty(&stream->unsaved))
        list_push(&table->unsaved_streams, &stream->unsaved);
}

struct stream *table_find_stream(const struct table *table, uint64_t id)
{
    return map_find(&table->streams_by_id, id);
}

uint64_t table_next_ordinal(const struct table *table)
{
    return table->streams.count ? (*stream_slot(table, table->streams.count - 1))->ordinal + 1 : 0;
}

struct stream *table_add_stream(struct table *table, uint64_t id, uint64_t ordinal, uint64_t first)
{
    struct stream *stream = stream_create(id, ordinal, first);
    if (!stream)
        return NULL;
    if (!deque_reserve(&table->streams) || !deque_reserve(&table->eviction.heap) ||
        !map_add(&table->streams_by_id, id, stream)) {
        stream_free(stream, &table->ledger);
        return NULL;
    }
    stream->slot = table->streams.count;
    deque_push(&table->streams, &stream);
    eviction_add(&table->eviction, stream);
    mark_unsaved(table, stream);
    after_change(table, stream);
    return stream;
}

bool table_append(struct table *table, struct stream *stream, const struct chunk_head *head,
                  struct chunk chunk)
{
    if (!stream_wants(stream, head, !chunk.value->in_journal))
        return true;
    before_change(table, stream);
    if (!stream_append(stream, &table->ledger, head, chunk))
        return false;
    after_change(table, stream);
    if (chunk.bytes > table->largest_chunk_bytes)
        table->largest_chunk_bytes = chunk.bytes;
    return true;
}

void table_set_owner(struct table *table, struct stream *stream, uint64_t owner)
{
    table->totals.retired -= is_retired(stream);
    stream->owner = owner;
    table->totals.retired += is_retired(stream);
}

void table_disown(struct table *table, uint64_t owner)
{
    for (size_t slot = 0; slot < table->streams.count; slot++)
        if ((*stream_slot(table, slot))->owner == owner)
            table_set_owner(table, *stream_slot(table, slot), 0);
}

static void trim(struct table *table, struct stream *stream, uint64_t position)
{
    before_change(table, stream);
    stream_trim(stream, &table->ledger, position);
    after_change(table, stream);
    mark_unsaved(table, stream);
}

void table_evict(struct table *table, uint64_t most_steps)
{
    uint64_t rows;
    struct stream *stream = eviction_next(&table->eviction, &rows);
    trim(table, stream, stream->first + min_u64(rows, most_steps));
}

void table_enforce_capacity(struct table *table)
{
    while (table->totals.items > (uint64_t)table->limits.capacity)
        table_evict(table, table->totals.items - (uint64_t)table->limits.capacity);
}

void table_clear(struct table *table)
{
    for (size_t slot = 0; slot < table->streams.count; slot++) {
        struct stream *stream = *stream_slot(table, slot);
        if (stream->first < stream->end)
            trim(table, stream, stream->end);
    }
}

/* Forgets up to `most` streams that `may_go` allows, oldest first, and returns how many. */
static size_t forget_streams(struct table *table, size_t most,
                             bool (*may_go)(const struct stream *))
{
    size_t kept = 0, gone = 0;
    for (size_t slot = 0; slot < table->streams.count; slot++) {
        struct stream *stream = *stream_slot(table, slot);
        if (gone < most && may_go(stream) && deque_push(&table->forgotten, &stream->id)) {
            gone++;
            table->forgotten_steps += stream->end;
            before_change(table, stream);
            eviction_remove(&table->eviction, stream);
            map_remove(&table->streams_by_id, stream->id);
            stream_free(stream, &table->ledger);
        } else {
            stream->slot = kept;
            *stream_slot(table, kept++) = stream;
        }
    }
    table->streams.count = kept;
    if (gone > 0)
        drop_views(table);
    return gone;
}

void table_forget_retired(struct table *table)
{
    /* Waiting until they are half of all streams pays for the pass over every stream. */
    if (table->totals.retired >= max_u64(2 * RETIRED_STREAMS_KEPT, table->streams.count / 2))
        forget_streams(table, table->totals.retired - RETIRED_STREAMS_KEPT, is_retired);
}

static bool has_no_writer(const struct stream *stream)
{
    return stream->owner == 0;
}

void table_shed_streams(struct table *table)
{
    size_t wanted = divide_up(table->streams.count, 16);
    forget_streams(table, wanted - forget_streams(table, wanted, is_retired), has_no_writer);
}

static bool has_shape(const struct view *view, struct window_shape shape)
{
    return view && view->shape.length == shape.length &&
           view->shape.cross_episodes == shape.cross_episodes;
}

const struct view *table_view(struct table *table, struct window_shape shape)
{
    size_t index = 0;
    while (index < TABLE_MAX_VIEWS - 1 && !has_shape(table->views[index], shape))
        index++;
    struct view *view = table->views[index];
    if (!has_shape(view, shape)) {
        view = view_create(shape, &table->streams);
        if (!view)
            return NULL;
        view_free(table->views[index]);
    }
    for (; index > 0; index--)
        table->views[index] = table->views[index - 1];
    table->views[0] = view;
    return view;
}

uint64_t table_stream_bytes(const struct table *table)
{
    return table->streams.count * (sizeof(struct stream) + 4 * sizeof(struct chunk) +
                                   TABLE_MAX_VIEWS * sizeof(struct deque));
}

uint64_t table_index_bytes(const struct table *table)
{
    uint64_t views = 0;
    while (views < TABLE_MAX_VIEWS && table->views[views])
        views++;
    return table->totals.chunks * CHUNK_INDEX_BYTES +
           table->totals.ends * 2 * sizeof(episode_end) * (1 + views);
}

uint64_t table_inserts(const struct table *table)
{
    return table->forgotten_steps + table->totals.positions;
}

void table_stats(const struct table *table, replayd_stats *stats)
{
    stats->items = (int64_t)table->totals.items;
    stats->episodes = (int64_t)table->totals.episodes;
    stats->capacity = table->limits.capacity;
    stats->raw_bytes = table->schema ? stats->items * (int64_t)table->schema->step_bytes : 0;
    stats->stored_bytes = (int64_t)table->ledger.stored_bytes;
    stats->inserts = (int64_t)table_inserts(table);
    stats->samples = (int64_t)table->samples;
    double stored = (double)max_u64(table->ledger.stored_bytes, 1);
    stats->items_per_gb = (double)stats->items * GB / stored;
    stats->compression = (double)stats->raw_bytes / stored;
    stats->inserts_per_second = table->inserts_per_second;
    stats->samples_per_second = table->samples_per_second;
}
