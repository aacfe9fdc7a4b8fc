/* A table's index: its streams, what it evicts next, and its views.
 *
 * This is pure logic, with no disk, socket, clock or entropy. The committing thread alone changes a
 * table, under `lock`, and so may read it without; other threads read under `lock`. The table notes
 * what has changed, and each commit stores all of that. */
#ifndef SERVER_TABLE_TABLE_H
#define SERVER_TABLE_TABLE_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/map.h"
#include "server/table/eviction.h"
#include "server/table/view.h"

enum { TABLE_MAX_VIEWS = 8 };

/* Sums over a table's streams. */
struct table_totals {
    uint64_t items, episodes;
    uint64_t ends, chunks, pieces;
    uint64_t positions; /* steps that they have ever held */
    uint64_t retired;   /* streams with neither rows nor a writer */
};

struct table {
    uint32_t id;
    char name[NAME_MAX_BYTES + 1];
    pthread_mutex_t lock;

    struct schema *schema; /* NULL until it is given one */
    _Atomic bool schema_is_saved;
    struct table_limits limits;
    uint64_t token; /* of the request that last created or cleared it */
    bool definition_unsaved;

    struct deque streams; /* of stream pointers, by ordinal */
    struct map streams_by_id;
    struct list unsaved_streams;
    struct deque forgotten; /* ids of streams whose records are still to be deleted */
    uint64_t forgotten_steps;

    struct table_totals totals;
    struct ledger ledger;
    struct eviction_queue eviction;
    bool warned_of_pressure;
    struct view *views[TABLE_MAX_VIEWS]; /* the most recently used first */

    _Atomic uint64_t samples;
    uint64_t saved_samples;
    _Atomic uint32_t largest_chunk_bytes;
    double inserts_per_second, samples_per_second;
};

struct table *table_create(uint32_t id, const char *name);
void table_free(struct table *table);

struct stream *table_find_stream(const struct table *table, uint64_t id);

/* Adds a stream after all the others. NULL if memory ran out. */
struct stream *table_add_stream(struct table *table, uint64_t id, uint64_t ordinal, uint64_t first);
uint64_t table_next_ordinal(const struct table *table);

/* Adds a stored chunk to its stream, unless it adds nothing, as a retry does not. False if memory
 * ran out, which leaves the table fit only to be freed. */
bool table_append(struct table *table, struct stream *stream, const struct chunk_head *head,
                  struct chunk chunk);

void table_set_owner(struct table *table, struct stream *stream, uint64_t owner);

/* Leaves each stream of `owner` without one. */
void table_disown(struct table *table, uint64_t owner);

/* Evicts between 1 and `most_steps` of the oldest steps of a table that has some. */
void table_evict(struct table *table, uint64_t most_steps);
void table_enforce_capacity(struct table *table);
void table_clear(struct table *table);

/* Drops retired streams, once there are many. */
void table_forget_retired(struct table *table);

/* Drops a sixteenth of the streams: retired ones, then the oldest with no writer, rows and all. */
void table_shed_streams(struct table *table);

/* NULL if memory ran out. The view lasts until `lock` is released. */
const struct view *table_view(struct table *table, struct window_shape shape);

/* The memory that the index takes. What is kept in a deque counts twice, as that grows by doubling.
 * Streams count apart, since evicting does not free them. */
#define CHUNK_INDEX_BYTES (2 * sizeof(struct chunk) + sizeof(struct value))
uint64_t table_stream_bytes(const struct table *table);
uint64_t table_index_bytes(const struct table *table);

uint64_t table_inserts(const struct table *table);

/* Fills the figures that are the table's own. */
void table_stats(const struct table *table, replayd_stats *stats);

#endif
