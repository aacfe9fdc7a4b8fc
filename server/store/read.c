#include "server/store/read.h"

#include <inttypes.h>

/* The chunk that one slice comes from. */
struct source {
    struct span chunk; /* an address in the map, to be touched only if `mapped` */
    bool mapped;
    size_t ranges;
    uint32_t bytes; /* in those ranges */
};

struct reading {
    struct reader *reader;
    struct transaction transaction;
    struct governor *governor;
    const struct table *table;
    const struct drawn_slice *slices;
    struct source *sources;
    size_t count;
};

void reader_free(struct reader *reader)
{
    buffer_free(&reader->draw.slices);
    buffer_free(&reader->draw.flags);
    buffer_free(&reader->sources);
    buffer_free(&reader->ranges);
    buffer_free(&reader->directory);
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

static void find_source(struct reading *reading, size_t index)
{
    struct location location = reading->slices[index].location;
    struct span value = transaction_find(&reading->transaction, DB_VALUES,
                                         (struct store_key){reading->table->id, location.serial});
    struct source *source = &reading->sources[index];
    *source = (struct source){part_of(value, location.offset, location.bytes)};
    if (directory_of(reading, index).failed)
        source->chunk.failed = true;
    else if (!(source->mapped =
                   governor_allows(reading->governor, range_of(reading, source->chunk))))
        governor_prefetch(reading->governor, range_of(reading, directory_of(reading, index)));
}

/* Reads a source's directory, and adds the ranges that its slice needs to the reader's. */
static replayd_status plan_source(struct reading *reading, size_t index,
                                  const struct field_set *fields, replayd_error *error)
{
    struct reader *reader = reading->reader;
    const struct schema *schema = reading->table->schema;
    const struct slice *slice = &reading->slices[index].slice;
    struct source *source = &reading->sources[index];
    struct span directory = directory_of(reading, index);
    struct byte_range *ranges =
        (struct byte_range *)buffer_reserve(&reader->ranges, 2 * schema->count * sizeof *ranges);
    uint8_t *copy = buffer_reserve(&reader->directory, source->mapped ? 0 : directory.size);
    if (!ranges || !copy)
        return FAIL_NO_MEMORY(error);
    if (!source->mapped) {
        transaction_copy(&reading->transaction, directory, copy);
        directory.data = copy;
    }
    if (reading->transaction.failure)
        return transaction_status(&reading->transaction, error);
    if (!source->chunk.failed)
        source->ranges =
            slice_ranges(schema, fields, slice, directory, (uint32_t)source->chunk.size, ranges);
    if (source->ranges == 0)
        return FAIL(error, REPLAYD_CORRUPT,
                    "table \"%s\": the stored chunk at step %" PRIu64 " of a stream is damaged",
                    reading->table->name, slice->first);
    reader->ranges.size += source->ranges * sizeof *ranges;
    for (size_t i = 0; i < source->ranges; i++) {
        source->bytes += ranges[i].size;
        if (!source->mapped)
            governor_prefetch(
                reading->governor,
                range_of(reading, part_of(source->chunk, ranges[i].offset, ranges[i].size)));
    }
    return REPLAYD_OK;
}

/* Returns the steps that it copied. `reply` has room. */
static uint64_t copy_slices(struct reading *reading, size_t count, struct buffer *reply)
{
    const struct byte_range *range = (const struct byte_range *)reading->reader->ranges.data;
    struct span flags = buffer_span(&reading->reader->draw.flags);
    for (size_t i = 0; i < count; i++) {
        const struct drawn_slice *drawn = &reading->slices[i];
        const struct source *source = &reading->sources[i];
        wire_slice_put(reply, &(struct wire_slice){drawn->draw, drawn->offset, drawn->slice,
                                                   take_span(&flags, rows_of(&drawn->slice)),
                                                   .blocks.size = source->bytes});
        for (const struct byte_range *end = range + source->ranges; range < end; range++) {
            struct span bytes = part_of(source->chunk, range->offset, range->size);
            if (source->mapped)
                put_bytes(reply, bytes.data, bytes.size);
            else
                transaction_copy(&reading->transaction, bytes, buffer_extend(reply, bytes.size));
        }
    }
    return reading->reader->draw.flags.size - flags.size;
}

static replayd_status read_slices(struct reading *reading, const struct field_set *fields,
                                  uint64_t part_bytes, struct buffer *reply, uint64_t *steps,
                                  replayd_error *error)
{
    for (size_t i = 0; i < reading->count; i++)
        find_source(reading, i);
    size_t count = 0;
    uint64_t bytes = 0;
    for (; count < reading->count; count++) {
        replayd_status status = plan_source(reading, count, fields, error);
        if (status != REPLAYD_OK)
            return status;
        uint64_t more = WIRE_SLICE_HEAD_BYTES + rows_of(&reading->slices[count].slice) +
                        reading->sources[count].bytes;
        if (count > 0 && bytes + more > part_bytes)
            break;
        bytes += more;
    }
    if (!buffer_reserve(reply, bytes))
        return FAIL_NO_MEMORY(error);
    *steps = copy_slices(reading, count, reply);
    return transaction_status(&reading->transaction, error);
}

replayd_status read_windows(struct reader *reader, const struct catalog *catalog,
                            struct table *table, const struct wire_sample *request,
                            struct buffer *reply, replayd_error *error)
{
    uint64_t part_bytes = catalog->budget->part_bytes;
    struct reading reading = {reader, .governor = store_governor(catalog->store), .table = table};
    pthread_mutex_lock(&table->lock);
    replayd_status status = table_draw(table, request, part_bytes, &reader->draw, error);
    if (status == REPLAYD_OK)
        reading.transaction = store_read(catalog->store);
    pthread_mutex_unlock(&table->lock);
    if (status != REPLAYD_OK)
        return status;

    buffer_clear(&reader->sources);
    buffer_clear(&reader->ranges);
    buffer_clear(&reader->directory);
    reading.slices = (const struct drawn_slice *)reader->draw.slices.data;
    reading.count = reader->draw.slices.size / sizeof *reading.slices;
    reading.sources =
        (struct source *)buffer_extend(&reader->sources, reading.count * sizeof *reading.sources);
    uint64_t steps = 0;
    status = reading.sources
                 ? read_slices(&reading, &request->fields, part_bytes, reply, &steps, error)
                 : FAIL_NO_MEMORY(error);
    transaction_end(&reading.transaction);
    for (size_t i = 0; reading.sources && i < reading.count; i++)
        if (!reading.sources[i].mapped && !reading.sources[i].chunk.failed)
            governor_drop(reading.governor, range_of(&reading, reading.sources[i].chunk));
    if (status == REPLAYD_OK)
        table->samples += steps;
    return status;
}
