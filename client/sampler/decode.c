#include "client/sampler/decode.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/copy.h"

#define BYTES_WORTH_A_THREAD (512 * KB)
#define CACHED_BATCH_BYTES (4 * MB) /* larger batches push each other out of the cache */

enum { STORE_ID_BYTES = 6, STREAM_ID_BYTES = 8, POSITION_BYTES = 6 };

struct helper {
    struct task task;
    struct decoder *decoder;
};

struct decoder {
    const replayd_table *table;
    const struct layout *layout;
    uint64_t store;
    size_t length, step_bytes;
    struct codec *codec;

    /* The run under way. */
    const struct wire_slice *slices;
    size_t count;
    uint8_t *batch;
    atomic_size_t next;
    const struct wire_slice *_Atomic damaged;

    size_t helper_count;
    struct helper helpers[];
};

static uint8_t *info_at(const struct decoder *decoder, replayd_info info, size_t offset)
{
    return decoder->batch + layout_info(decoder->layout, info)->offset + offset;
}

static void write_info(const struct decoder *decoder, const struct wire_slice *slice, size_t step)
{
    uint8_t id[REPLAYD_ID_BYTES];
    store_big_endian(id, STORE_ID_BYTES, decoder->store);
    store_big_endian(id + STORE_ID_BYTES, STREAM_ID_BYTES, slice->slice.stream);
    uint64_t position = slice->slice.first + slice->slice.rows.from;
    for (size_t row = 0; row < slice->flags.size; row++, step++) {
        store_big_endian(id + STORE_ID_BYTES + STREAM_ID_BYTES, POSITION_BYTES, position + row);
        memcpy(info_at(decoder, REPLAYD_IDS, step * sizeof id), id, sizeof id);
        uint8_t flags = slice->flags.data[row];
        *info_at(decoder, REPLAYD_IS_FIRST, step) = (flags & STEP_FIRST) != 0;
        *info_at(decoder, REPLAYD_IS_LAST, step) = (flags & STEP_LAST) != 0;
        *info_at(decoder, REPLAYD_IS_TERMINAL, step) = (flags & STEP_TERMINAL) != 0;
        *info_at(decoder, REPLAYD_HAS_ACTION, step) = (flags & STEP_FINAL) == 0;
    }
}

static bool decode_slice(const struct decoder *decoder, struct codec *codec,
                         const struct wire_slice *slice)
{
    const struct schema *schema = decoder->table->schema;
    size_t step = slice->draw * decoder->length + slice->offset;
    struct span blocks = slice->blocks;
    void *(*copy)(void *, const void *, size_t) =
        decoder->layout->host_bytes > CACHED_BATCH_BYTES ? copy_around_cache : memcpy;
    for (size_t i = 0; i < decoder->layout->field_count; i++) {
        const struct layout_entry *entry = &decoder->layout->entries[i];
        uint8_t *out = decoder->batch + entry->offset + step * schema->fields[entry->field].bytes;
        if (!slice_decode_field(codec, schema, entry->field, &slice->slice, &blocks,
                                (struct row_sink){out, copy}))
            return false;
    }
    write_info(decoder, slice, step);
    return true;
}

static void decode_some(struct decoder *decoder, struct codec *codec)
{
    for (size_t i; (i = decoder->next++) < decoder->count;)
        if (!decode_slice(decoder, codec, &decoder->slices[i]))
            decoder->damaged = &decoder->slices[i];
    copy_around_cache_end();
}

static void run_helper(struct task *task, struct codec *codec)
{
    decode_some(CONTAINER_OF(task, struct helper, task)->decoder, codec);
}

struct decoder *decoder_create(const replayd_table *table, const struct layout *layout)
{
    struct pool *pool = table->client->pool;
    size_t helpers = pool_threads(pool) - 1;
    struct decoder *decoder = calloc(1, sizeof *decoder + helpers * sizeof *decoder->helpers);
    if (!decoder || !(decoder->codec = codec_create())) {
        free(decoder);
        return NULL;
    }
    const int64_t *shape = layout_info(layout, REPLAYD_IDS)->array.shape;
    decoder->table = table;
    decoder->layout = layout;
    decoder->store = connection_welcome(table->client->connection).store;
    decoder->length = (size_t)shape[1];
    decoder->step_bytes = layout->host_bytes / (size_t)(shape[0] * shape[1]);
    decoder->helper_count = helpers;
    for (size_t i = 0; i < helpers; i++) {
        decoder->helpers[i].decoder = decoder;
        task_init(&decoder->helpers[i].task, pool, run_helper, true);
    }
    return decoder;
}

void decoder_free(struct decoder *decoder)
{
    if (decoder)
        codec_free(decoder->codec);
    free(decoder);
}

replayd_status decoder_run(struct decoder *decoder, const struct wire_slice *slices, size_t count,
                           uint8_t *batch, replayd_error *error)
{
    decoder->slices = slices;
    decoder->count = count;
    decoder->batch = batch;
    decoder->next = 0;
    decoder->damaged = NULL;
    uint64_t steps = 0;
    for (size_t i = 0; i < count; i++)
        steps += slices[i].flags.size;
    size_t helpers = min_u64(min_u64(decoder->helper_count, count - 1),
                             steps * decoder->step_bytes / BYTES_WORTH_A_THREAD);
    for (size_t i = 0; i < helpers; i++)
        task_schedule(&decoder->helpers[i].task, 0);
    decode_some(decoder, decoder->codec);
    for (size_t i = 0; i < helpers; i++)
        task_cancel(&decoder->helpers[i].task);
    const struct wire_slice *damaged = decoder->damaged;
    if (damaged)
        return FAIL(error, REPLAYD_CORRUPT,
                    "table \"%s\": a block near step %" PRIu64 " of stream %016" PRIx64
                    " fails its checksum, so the batch was dropped; the disk may be failing",
                    decoder->table->name, damaged->slice.first + damaged->slice.rows.from,
                    damaged->slice.stream);
    return REPLAYD_OK;
}
