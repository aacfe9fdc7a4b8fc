#include "server/store/read.h"

#include <inttypes.h>

#include "proto/row.h"
#include "server/store/paging.h"
#include "server/store/scrub.h"

#define KEPT_BYTES (128 * KB) /* of rows, between reads, when no credit covers them */

enum { SOURCES_AHEAD = 32 };

/* The chunk that one slice comes from. */
struct source {
    struct span chunk; /* an address in the map, to be touched only if `mapped` */
    bool mapped;
    bool may_have_gaps;
    size_t ranges, gaps;
    uint32_t bytes;   /* in the ranges that are not gaps */
    size_t row_bytes; /* of its paged fields */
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
    size_t count, found;   /* of slices, and of their sources */
    struct span held_rows; /* those not yet gathered */
};

void reader_free(struct reader *reader)
{
    located_free(&reader->located);
    buffer_free(&reader->rows);
    buffer_free(&reader->sources);
    buffer_free(&reader->ranges);
    buffer_free(&reader->copy);
}

static bool has_paged_fields(const struct table *table)
{
    return table->schema_is_saved && table->schema->paged_bytes > 0;
}

uint64_t read_bound(const struct budget *budget, const struct table *table)
{
    /* Paged rows are copied twice on their way to the reply. */
    return max_u64(budget->part_bytes, table->largest_chunk_bytes) *
           (has_paged_fields(table) ? 3 : 1);
}

static struct span part_of(struct span chunk, size_t offset, size_t size)
{
    take_span(&chunk, offset);
    return take_span(&chunk, size);
}

static struct file_range range_of(const struct reading *reading, struct span bytes)
{
    return store_range(reading->transaction.store, bytes);
}

static struct span directory_of(const struct reading *reading, size_t index)
{
    return part_of(
        reading->sources[index].chunk, 0,
        chunk_directory_bytes(reading->table->schema, reading->slices[index].slice.chunk_rows));
}

static uint32_t rows_of(const struct slice *slice)
{
    return slice->rows.to - slice->rows.from;
}

/* A reply's slices lie all over the store, so each starts with misses of the CPU's cache. Asked for
 * ahead, as of the disk, they overlap. */
static void ask_ahead(const struct reading *reading, const struct source *source, struct span bytes)
{
    if (!source->mapped)
        governor_prefetch(reading->governor, range_of(reading, bytes));
    for (size_t at = 0; source->mapped && at < min_u64(bytes.size, KB); at += 64)
        __builtin_prefetch(bytes.data + at, 0, 2);
}

static void find_source(struct reading *reading, size_t index)
{
    struct located_slice location = reading->slices[index];
    struct source *source = &reading->sources[index];
    *source = (struct source){transaction_find_chunk(
        &reading->transaction, (struct store_key){reading->table->id, location.serial},
        (struct byte_range){location.offset, location.bytes})};
    source->chunk.failed |= directory_of(reading, index).failed;
    if (source->chunk.failed)
        return;
    /* It is empty if every field is paged. */
    source->mapped = source->chunk.size == 0 ||
                     governor_allows(reading->governor, range_of(reading, source->chunk));
    /* The client should not wait for the disk, nor race the finished chunk that frees a piece. */
    source->may_have_gaps = reading->leaves_gaps && source->mapped && !location.in_journal;
    ask_ahead(reading, source, directory_of(reading, index));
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
    struct span directory = directory_of(reading, index);
    struct byte_range *ranges =
        (struct byte_range *)buffer_reserve(&reader->ranges, 2 * schema->count * sizeof *ranges);
    buffer_clear(&reader->copy);
    uint8_t *copy = buffer_reserve(&reader->copy, source->mapped ? 0 : directory.size);
    if (!ranges || !copy)
        return FAIL_NO_MEMORY(error);
    if (!source->mapped) {
        transaction_copy(&reading->transaction, directory, copy);
        directory.data = copy;
    }
    if (reading->transaction.failure)
        return transaction_status(&reading->transaction, error);
    if (source->chunk.failed ||
        !slice_ranges(schema, wanted, slice, directory, (uint32_t)source->chunk.size, ranges,
                      &source->ranges))
        return fail_damaged(reading, slice, error);
    reader->ranges.size += source->ranges * sizeof *ranges;
    for (size_t i = 0; i < source->ranges; i++) {
        if (is_gap(source, ranges[i])) {
            source->gaps++;
            continue;
        }
        source->bytes += ranges[i].size;
        if (!source->mapped)
            ask_ahead(reading, source, part_of(source->chunk, ranges[i].offset, ranges[i].size));
    }
    return REPLAYD_OK;
}

static void put_gaps(struct reading *reading, const struct source *source,
                     const struct byte_range *ranges, struct buffer *reply)
{
    uint32_t at = 0;
    for (const struct byte_range *range = ranges; range < ranges + source->ranges; range++) {
        if (!is_gap(source, *range)) {
            at += range->size;
            continue;
        }
        gap_put(reply, (struct gap){at, range_of(reading, part_of(source->chunk, range->offset,
                                                                  range->size))});
        reading->gap_bytes += range->size;
    }
}

/* `reply` has room. */
static void copy_slices(struct reading *reading, size_t count, struct buffer *reply)
{
    const struct byte_range *range = (const struct byte_range *)reading->reader->ranges.data;
    struct span flags = buffer_span(&reading->reader->located.flags);
    struct span rows = buffer_span(&reading->reader->rows);
    const struct byte_range *asked = range;
    for (size_t i = 0, ahead = 0; i < count; i++) {
        for (; ahead < min_u64(i + 3, count); ahead++) {
            const struct source *source = &reading->sources[ahead];
            for (const struct byte_range *end = asked + source->ranges; asked < end; asked++)
                if (source->mapped && !is_gap(source, *asked))
                    ask_ahead(reading, source, part_of(source->chunk, asked->offset, asked->size));
        }
        const struct slice *slice = &reading->slices[i].slice;
        const struct source *source = &reading->sources[i];
        wire_slice_put(reply,
                       &(struct wire_slice){*slice, take_span(&flags, rows_of(slice)),
                                            .gaps.size = source->gaps * WIRE_GAP_BYTES,
                                            .blocks.size = source->bytes + source->row_bytes});
        put_gaps(reading, source, range, reply);
        for (const struct byte_range *end = range + source->ranges; range < end; range++) {
            struct span bytes = part_of(source->chunk, range->offset, range->size);
            if (is_gap(source, *range))
                continue;
            if (source->mapped)
                put_bytes(reply, bytes.data, bytes.size);
            else
                transaction_copy(&reading->transaction, bytes, buffer_extend(reply, bytes.size));
        }
        put_bytes(reply, take_span(&rows, source->row_bytes).data, source->row_bytes);
    }
}

static replayd_status read_located(struct reading *reading, const struct wanted *wanted,
                                   uint64_t part_bytes, struct buffer *reply, replayd_error *error)
{
    size_t count = 0;
    uint64_t bytes = 0;
    for (; count < reading->count; count++) {
        while (reading->found < min_u64(count + SOURCES_AHEAD, reading->count))
            find_source(reading, reading->found++);
        replayd_status status = plan_source(reading, count, wanted, error);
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
    copy_slices(reading, count, reply);
    return transaction_status(&reading->transaction, error);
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

replayd_status read_slices(struct reader *reader, struct catalog *catalog, struct table *table,
                           const struct read_request *request, struct buffer *reply,
                           replayd_error *error)
{
    uint64_t part_bytes = catalog->budget->part_bytes;
    struct reading reading = {reader, .governor = store_governor(catalog->store), .table = table};
    reading.leaves_gaps = !request->verify && request->file_mark == store_file_mark(catalog->store);
    struct reach reach = {part_bytes, reading.leaves_gaps && governor_holds_all(reading.governor)};
    replayd_status status =
        request->verify ? verify(reader, catalog, table, request, error) : REPLAYD_OK;
    pthread_mutex_lock(&table->lock);
    if (status == REPLAYD_OK)
        status = table_locate(table, request, reach, &reader->located, error);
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
    for (size_t i = 0; i < reading.found; i++)
        if (!reading.sources[i].mapped && !reading.sources[i].chunk.failed)
            governor_drop(reading.governor, range_of(&reading, reading.sources[i].chunk));
    if (reader->rows.capacity + reader->located.held_rows.capacity + reader->copy.capacity >
        KEPT_BYTES)
        reader_free(reader);
    return status;
}
