#include "server/store/read.h"

#include <inttypes.h>

#include "base/copy.h"
#include "proto/row.h"
#include "server/store/paging.h"
#include "server/store/scrub.h"

#define KEPT_BYTES (128 * KB) /* between reads, when no credit covers them */

/* A reply's slices lie all over the store, so each starts with misses of the CPU's cache, or waits
 * for the disk. Asked for ahead, those overlap. */
enum { SOURCES_AT_A_TIME = 128, COPIES_AHEAD = 3 };
#define DIRECTORY_BYTES_AT_A_TIME (64 * KB)

/* The chunk that one slice comes from. */
struct source {
    struct span chunk; /* an address in the map, to be touched only if `mapped` */
    struct span directory;
    bool mapped;
    bool may_have_gaps;
    size_t first_range, range_count; /* in the reader's */
    size_t gaps;                     /* among those, */
    uint32_t bytes;                  /* and the size of the others */
    size_t row_bytes;                /* of its paged fields */
};

struct reading {
    struct reader *reader;
    struct transaction transaction;
    struct governor *governor;
    const struct table *table;
    bool leaves_gaps;
    uint64_t gap_bytes;
    const struct located_slice *slices;
    struct source *sources;
    size_t count;
    struct span held_rows; /* those not yet gathered */
};

static void free_buffers(struct reader *reader)
{
    located_free(&reader->located);
    buffer_free(&reader->rows);
    buffer_free(&reader->sources);
    buffer_free(&reader->ranges);
    buffer_free(&reader->wishes);
    buffer_free(&reader->directories);
    buffer_free(&reader->copy);
}

void reader_free(struct reader *reader)
{
    free_buffers(reader);
    direct_queue_free(&reader->queue);
}

static bool has_paged_fields(const struct table *table)
{
    return table->schema_is_saved && table->schema->paged_bytes > 0;
}

uint64_t read_bound(const struct budget *budget, const struct table *table)
{
    /* Paged rows are copied twice on their way to the reply. */
    return max_u64(budget->part_bytes, table->largest_chunk_bytes) *
               (has_paged_fields(table) ? 3 : 1) +
           budget->landing_bytes;
}

static struct span part_of(struct span chunk, struct byte_range range)
{
    take_span(&chunk, range.offset);
    return take_span(&chunk, range.size);
}

static struct file_range range_of(const struct reading *reading, struct span bytes)
{
    return store_range(reading->transaction.store, bytes);
}

static uint32_t rows_of(const struct slice *slice)
{
    return slice->rows.to - slice->rows.from;
}

/* For bytes that are not mapped. They are at `out` after the next grant_wishes. */
static void wish_for(struct reading *reading, struct span bytes, uint8_t *out)
{
    for (; bytes.size > 0; out += WISH_MAX_BYTES) {
        struct span some = take_span(&bytes, min_u64(bytes.size, WISH_MAX_BYTES));
        put_bytes(&reading->reader->wishes, &(struct wish){range_of(reading, some), out},
                  sizeof(struct wish));
    }
}

static replayd_status grant_wishes(struct reading *reading, replayd_error *error)
{
    struct reader *reader = reading->reader;
    struct buffer wishes = reader->wishes;
    buffer_clear(&reader->wishes);
    if (wishes.failed)
        return FAIL_NO_MEMORY(error);
    transaction_copy(&reading->transaction, &reader->queue, (const struct wish *)wishes.data,
                     wishes.size / sizeof(struct wish));
    return transaction_status(&reading->transaction, error);
}

static void find_source(struct reading *reading, size_t index)
{
    const struct located_slice *location = &reading->slices[index];
    const struct table *table = reading->table;
    struct source *source = &reading->sources[index];
    *source = (struct source){transaction_find_chunk(
        &reading->transaction, (struct store_key){table->id, location->serial},
        (struct byte_range){location->offset, location->bytes})};
    size_t size = chunk_directory_bytes(table->schema, location->slice.chunk_rows);
    source->chunk.failed |= size > source->chunk.size;
    if (source->chunk.failed)
        return;
    source->directory = span_of(source->chunk.data, size);
    /* It is empty if every field is paged. */
    source->mapped = source->chunk.size == 0 ||
                     governor_allows(reading->governor, range_of(reading, source->chunk));
    /* A piece is soon freed, and its rows stored again under another key row. */
    source->may_have_gaps = reading->leaves_gaps && source->mapped && !location->in_journal;
    if (source->mapped)
        cache_ask(source->directory);
}

/* Finds the next few sources from `*found` on. Their directories last until the next call. */
static replayd_status find_sources(struct reading *reading, size_t *found, replayd_error *error)
{
    size_t first = *found, end = min_u64(first + SOURCES_AT_A_TIME, reading->count), bytes = 0;
    for (; *found < end && bytes < DIRECTORY_BYTES_AT_A_TIME; ++*found) {
        find_source(reading, *found);
        bytes += reading->sources[*found].mapped ? 0 : reading->sources[*found].directory.size;
    }
    buffer_clear(&reading->reader->directories);
    uint8_t *copy = buffer_reserve(&reading->reader->directories, bytes);
    if (!copy)
        return FAIL_NO_MEMORY(error);
    for (struct source *source = reading->sources + first; source < reading->sources + *found;
         source++) {
        if (source->mapped)
            continue;
        wish_for(reading, source->directory, copy);
        source->directory.data = copy;
        copy += source->directory.size;
    }
    return grant_wishes(reading, error);
}

static bool is_gap(const struct source *source, struct byte_range range)
{
    return source->may_have_gaps && range.size >= GAP_LEAST_BYTES;
}

static replayd_status fail_damaged(const struct reading *reading, const struct slice *slice,
                                   replayd_error *error)
{
    if (reading->transaction.failure)
        return transaction_status(&reading->transaction, error);
    return FAIL(error, REPLAYD_CORRUPT,
                "table \"%s\": what is stored near step %" PRIu64 " of stream %016" PRIx64
                " is damaged",
                reading->table->name, slice->first + slice->rows.from, slice->stream);
}

/* Adds one paged field's rows to the reader's: those that were held, and the others from their
 * pages. */
static bool gather_field(struct reading *reading, const struct slice *slice, uint32_t index,
                         struct rows rows)
{
    const struct field *field = &reading->table->schema->fields[index];
    uint64_t end = divide_up(slice->first + rows.to, field->every), fetched = UINT64_MAX;
    struct page_rows page;
    for (uint64_t kept = divide_up(slice->first + rows.from, field->every); kept < end; kept++) {
        struct span row = take_span(&reading->held_rows, take_u32(&reading->held_rows));
        uint64_t number = kept / field->band_rows;
        if (row.size == 0 && number != fetched) {
            struct rows wanted = {
                (uint32_t)(kept % field->band_rows),
                (uint32_t)min_u64(end - number * field->band_rows, field->band_rows)};
            page =
                paging_fetch(&reading->transaction, reading->table,
                             (struct store_key){reading->table->id, slice->stream, index, number},
                             wanted, &reading->reader->copy);
            fetched = number;
        }
        if (row.size == 0 && (row = page_row(&page, kept % field->band_rows)).size == 0)
            return false;
        put_bytes(&reading->reader->rows, row.data, row.size);
    }
    return true;
}

static replayd_status gather_rows(struct reading *reading, size_t index,
                                  const struct wanted *wanted, replayd_error *error)
{
    const struct schema *schema = reading->table->schema;
    const struct slice *slice = &reading->slices[index].slice;
    size_t before = reading->reader->rows.size;
    for (uint32_t i = 0; i < schema->count && schema->paged_bytes > 0; i++)
        if (field_is_paged(&schema->fields[i]) &&
            !gather_field(reading, slice, i, slice_wanted_rows(slice, wanted->rows[i])))
            return fail_damaged(reading, slice, error);
    reading->sources[index].row_bytes = reading->reader->rows.size - before;
    return reading->reader->rows.failed ? FAIL_NO_MEMORY(error) : REPLAYD_OK;
}

/* Reads a source's directory, and adds the ranges that its slice needs to the reader's. */
static replayd_status plan_source(struct reading *reading, size_t index,
                                  const struct wanted *wanted, replayd_error *error)
{
    struct reader *reader = reading->reader;
    const struct schema *schema = reading->table->schema;
    const struct slice *slice = &reading->slices[index].slice;
    struct source *source = &reading->sources[index];
    struct byte_range *ranges =
        (struct byte_range *)buffer_reserve(&reader->ranges, 2 * schema->count * sizeof *ranges);
    if (!ranges)
        return FAIL_NO_MEMORY(error);
    if (source->chunk.failed ||
        !slice_ranges(schema, wanted, slice, source->directory, (uint32_t)source->chunk.size,
                      ranges, &source->range_count))
        return fail_damaged(reading, slice, error);
    source->first_range = reader->ranges.size / sizeof *ranges;
    reader->ranges.size += source->range_count * sizeof *ranges;
    for (size_t i = 0; i < source->range_count; i++) {
        if (is_gap(source, ranges[i]))
            source->gaps++;
        else
            source->bytes += ranges[i].size;
    }
    return REPLAYD_OK;
}

static const struct byte_range *ranges_of(const struct reading *reading,
                                          const struct source *source)
{
    return (const struct byte_range *)reading->reader->ranges.data + source->first_range;
}

static void put_gaps(struct reading *reading, const struct source *source, struct buffer *reply)
{
    const struct byte_range *ranges = ranges_of(reading, source);
    uint32_t at = 0;
    for (size_t i = 0; i < source->range_count; i++) {
        if (is_gap(source, ranges[i])) {
            gap_put(reply, (struct gap){at, range_of(reading, part_of(source->chunk, ranges[i]))});
            reading->gap_bytes += ranges[i].size;
        } else {
            at += ranges[i].size;
        }
    }
}

static void ask_for_blocks(const struct reading *reading, const struct source *source)
{
    const struct byte_range *ranges = ranges_of(reading, source);
    for (size_t i = 0; i < source->range_count && source->mapped; i++)
        if (!is_gap(source, ranges[i]))
            cache_ask(part_of(source->chunk, ranges[i]));
}

static void put_blocks(struct reading *reading, const struct source *source, struct buffer *reply)
{
    const struct byte_range *ranges = ranges_of(reading, source);
    for (size_t i = 0; i < source->range_count; i++) {
        struct span bytes = part_of(source->chunk, ranges[i]);
        if (!source->mapped)
            wish_for(reading, bytes, buffer_extend(reply, bytes.size));
        else if (!is_gap(source, ranges[i]))
            put_bytes(reply, bytes.data, bytes.size);
    }
}

/* `reply` has room, so it does not move from under the wishes. */
static void put_slices(struct reading *reading, size_t count, struct buffer *reply)
{
    struct span flags = buffer_span(&reading->reader->located.flags);
    struct span rows = buffer_span(&reading->reader->rows);
    for (size_t i = 0; i < count; i++) {
        if (i + COPIES_AHEAD < count)
            ask_for_blocks(reading, &reading->sources[i + COPIES_AHEAD]);
        const struct slice *slice = &reading->slices[i].slice;
        const struct source *source = &reading->sources[i];
        wire_slice_put(reply,
                       &(struct wire_slice){*slice, take_span(&flags, rows_of(slice)),
                                            .gaps.size = source->gaps * WIRE_GAP_BYTES,
                                            .blocks.size = source->bytes + source->row_bytes});
        put_gaps(reading, source, reply);
        put_blocks(reading, source, reply);
        put_bytes(reply, take_span(&rows, source->row_bytes).data, source->row_bytes);
    }
}

static replayd_status read_located(struct reading *reading, const struct wanted *wanted,
                                   uint64_t part_bytes, struct buffer *reply, replayd_error *error)
{
    size_t count = 0;
    uint64_t bytes = 0;
    for (size_t found = 0; count < reading->count; count++) {
        replayd_status status = count == found ? find_sources(reading, &found, error) : REPLAYD_OK;
        if (status == REPLAYD_OK)
            status = plan_source(reading, count, wanted, error);
        if (status == REPLAYD_OK)
            status = gather_rows(reading, count, wanted, error);
        if (status != REPLAYD_OK)
            return status;
        const struct source *source = &reading->sources[count];
        uint64_t more = WIRE_SLICE_HEAD_BYTES + rows_of(&reading->slices[count].slice) +
                        source->gaps * WIRE_GAP_BYTES + source->bytes + source->row_bytes;
        if (count > 0 && bytes + more > part_bytes)
            break;
        bytes += more;
    }
    if (!buffer_reserve(reply, bytes))
        return FAIL_NO_MEMORY(error);
    put_slices(reading, count, reply);
    return grant_wishes(reading, error);
}

/* Checks what the request would be answered with. */
static replayd_status verify(struct reader *reader, struct catalog *catalog, struct table *table,
                             const struct read_request *request, replayd_error *error)
{
    pthread_mutex_lock(&table->lock);
    replayd_status status = table_locate(
        table, request, (struct reach){catalog->budget->part_bytes}, &reader->located, error);
    pthread_mutex_unlock(&table->lock);
    const struct located_slice *found = (const struct located_slice *)reader->located.slices.data;
    for (size_t i = 0; status == REPLAYD_OK && i < reader->located.slices.size / sizeof *found;
         i++) {
        const struct slice *slice = &found[i].slice;
        struct step_range steps = {slice->stream, slice->first + slice->rows.from,
                                   slice->first + slice->rows.to};
        status = scrub_steps(catalog, table, steps, &reader->copy, error);
    }
    return status;
}

/* Not in a store that is over its budget: the client could bring pages back into the cache that the
 * governor has just given up, and would never hear of. */
static bool can_leave_gaps(struct store *store, const struct read_request *request)
{
    return request->file_mark != 0 && request->file_mark == store_file_mark(store) &&
           !request->verify && governor_holds_all(store_governor(store));
}

replayd_status read_slices(struct reader *reader, struct catalog *catalog, struct table *table,
                           const struct read_request *request, struct buffer *reply,
                           replayd_error *error)
{
    uint64_t part_bytes = catalog->budget->part_bytes;
    struct reading reading = {reader, .governor = store_governor(catalog->store), .table = table};
    governor_touch(reading.governor); /* its chunks may all be found with no lookup */
    reading.leaves_gaps = can_leave_gaps(catalog->store, request);
    replayd_status status =
        request->verify ? verify(reader, catalog, table, request, error) : REPLAYD_OK;
    pthread_mutex_lock(&table->lock);
    if (status == REPLAYD_OK)
        status = table_locate(table, request, (struct reach){part_bytes, reading.leaves_gaps},
                              &reader->located, error);
    if (status == REPLAYD_OK)
        reading.transaction = store_read(catalog->store);
    pthread_mutex_unlock(&table->lock);
    if (status != REPLAYD_OK)
        return status;

    buffer_clear(&reader->sources);
    buffer_clear(&reader->ranges);
    buffer_clear(&reader->rows);
    reading.held_rows = buffer_span(&reader->located.held_rows);
    reading.slices = (const struct located_slice *)reader->located.slices.data;
    reading.count = reader->located.slices.size / sizeof *reading.slices;
    reading.sources =
        (struct source *)buffer_extend(&reader->sources, reading.count * sizeof *reading.sources);
    size_t size_before = reply->size;
    status = reading.sources ? read_located(&reading, &request->wanted, part_bytes, reply, error)
                             : FAIL_NO_MEMORY(error);
    transaction_end(&reading.transaction);
    catalog->read_bytes += reply->size - size_before + reading.gap_bytes;
    catalog->read_from_disk_bytes +=
        min_u64(reading.transaction.copied_bytes, reply->size - size_before);
    if (reader->rows.capacity + reader->located.held_rows.capacity + reader->copy.capacity +
            reader->directories.capacity + reader->wishes.capacity >
        KEPT_BYTES)
        free_buffers(reader);
    return status;
}
