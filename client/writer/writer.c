/* Opening, flushing and closing a writer. */
#include "client/writer/writer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "base/text.h"

enum { MAX_STREAMS = 1 << 20 };

replayd_status writer_status(const replayd_writer *writer, replayd_error *error)
{
    return writer->failure ? FAIL(error, writer->failure, "%s", writer->error.message) : REPLAYD_OK;
}

void writer_fail(replayd_writer *writer, replayd_status status, const char *message)
{
    if (!writer->failure)
        writer->failure = FAIL(&writer->error, status, "%s", message);
    pthread_cond_broadcast(&writer->progress);
}

/* One that is down and has steps to store, if there is such a one. */
static const struct outlet *slowest_outlet(const replayd_writer *writer)
{
    for (struct outlet *outlet = writer->outlets; outlet < writer->outlets_end; outlet++)
        if (outlet->parcels_confirmed < outlet->parcels_made &&
            !table_is_up(writer->table, outlet->shard))
            return outlet;
    return writer->streams[0].outlet;
}

replayd_status writer_wait(replayd_writer *writer, struct wait *wait, replayd_error *error)
{
    replayd_status status =
        writer->failure ? REPLAYD_OK : wait_on(wait, &writer->progress, &writer->lock, error);
    if (status == REPLAYD_TIMEOUT)
        connection_explain_timeout(outlet_connection(writer, slowest_outlet(writer)),
                                   writer->error.message[0]
                                       ? writer->error.message
                                       : "earlier steps are still being compressed and stored",
                                   error);
    return status == REPLAYD_OK ? writer_status(writer, error) : status;
}

static replayd_status check_options(const replayd_writer_options *options, replayd_error *error)
{
    if (options->streams != REPLAYD_UNSET &&
        (options->streams < 1 || options->streams > MAX_STREAMS))
        return FAIL(error, REPLAYD_INVALID, "a vector writer has 1 to %s streams, not %" PRId64,
                    text_count(MAX_STREAMS).text, options->streams);
    if ((unsigned)options->compression > REPLAYD_COMPRESSION_FAST)
        return FAIL(error, REPLAYD_INVALID, "%d is not a compression", options->compression);
    if ((unsigned)options->when_down > REPLAYD_DOWN_MOVE)
        return FAIL(error, REPLAYD_INVALID, "%d is not a choice of when_down", options->when_down);
    if (options->queue_bytes < 1)
        return FAIL(error, REPLAYD_INVALID, "queue_bytes must be at least 1, not %" PRId64,
                    options->queue_bytes);
    replayd_status status = wait_check_seconds("the timeout", options->timeout_seconds, error);
    if (status != REPLAYD_OK)
        return status;
    return wait_check_seconds("the flush interval", options->flush_seconds, error);
}

static replayd_writer *create(replayd_table *table, const replayd_writer_options *options)
{
    size_t count = options->streams == REPLAYD_UNSET ? 1 : (size_t)options->streams;
    replayd_writer *writer = calloc(1, sizeof *writer + count * sizeof *writer->streams);
    struct outlet *outlets = calloc(table->shard_count, sizeof *outlets);
    if (!writer || !outlets) {
        free(writer);
        free(outlets);
        return NULL;
    }
    struct pool *pool = table->client->pool;
    table->references++;
    writer->table = table;
    writer->options = *options;
    writer->may_move = options->when_down == REPLAYD_DOWN_MOVE && table->shard_count > 1;
    writer->request_bytes = writer->insert_bytes = UINT64_MAX;
    pthread_mutex_init(&writer->lock, NULL);
    condition_init(&writer->progress);
    task_init(&writer->courier, pool, run_courier, true);
    writer->flush.due = INFINITY;
    writer->outlets = outlets;
    writer->outlets_end = outlets + table->shard_count;
    for (struct outlet *outlet = writer->outlets; outlet < writer->outlets_end; outlet++) {
        outlet->shard = (size_t)(outlet - outlets);
        list_init(&outlet->outbox);
        list_init(&outlet->insert.parcels);
        struct wire_welcome server = connection_welcome(outlet_connection(writer, outlet));
        if (server.request_bytes > 0) { /* else it has never answered */
            writer->request_bytes = min_u64(writer->request_bytes, server.request_bytes);
            writer->insert_bytes = min_u64(writer->insert_bytes, server.insert_bytes);
        }
    }
    writer->stream_count = count;
    uint64_t seed = random_entropy();
    for (size_t i = 0; i < count; i++) {
        struct stream *stream = &writer->streams[i];
        *stream = (struct stream){writer, NULL, random_at(seed, i), ROW_QUEUE_INIT,
                                  DEQUE_OF(episode_end)};
        task_init(&stream->encoder, pool, run_encoder, false);
    }
    return writer;
}

static void destroy(replayd_writer *writer)
{
    /* Once it has failed, no task starts anything new or schedules another. */
    pthread_mutex_lock(&writer->lock);
    writer_fail(writer, REPLAYD_INVALID, "the writer is closed");
    pthread_mutex_unlock(&writer->lock);
    for (size_t i = 0; i < writer->stream_count; i++) {
        struct stream *stream = &writer->streams[i];
        task_cancel(&stream->encoder);
        chunk_builder_free(&stream->chunk);
        row_queue_free(&stream->rows);
        deque_free(&stream->ends);
    }
    task_cancel(&writer->courier);
    for (struct outlet *outlet = writer->outlets; outlet < writer->outlets_end; outlet++)
        outlet_clear(writer, outlet);
    task_cancel(&writer->courier); /* a call may have ended in between */
    segment_pool_free(&writer->segments);
    free(writer->outlets);
    table_release(writer->table);
    free(writer);
}

/* After a first call, a server that is told to stop waits for us. */
static replayd_status greet_shards(replayd_writer *writer, replayd_error *error)
{
    const replayd_client *client = writer->table->client;
    struct wait wait = wait_begin(client->interrupter, client->timeout_seconds);
    replayd_status status = REPLAYD_OK;
    pthread_mutex_lock(&writer->lock);
    for (struct outlet *outlet = writer->outlets; outlet < writer->outlets_end; outlet++)
        if (outlet->stream_count > 0 && status == REPLAYD_OK)
            status = writer_admit(writer, outlet, 0, 0, &wait, error);
    pthread_mutex_unlock(&writer->lock);
    return status;
}

replayd_status replayd_writer_open(replayd_table *table, const replayd_writer_options *given,
                                   replayd_writer **out, replayd_error *error)
{
    *out = NULL;
    replayd_writer_options options = REPLAYD_WRITER_OPTIONS_INIT;
    replayd_status status = CHECK_HANDLE(table, table->client, error);
    if (status == REPLAYD_OK)
        status = options_read(&options, sizeof options, END_OF(replayd_writer_options, when_down),
                              given, error);
    if (status == REPLAYD_OK)
        status = check_options(&options, error);
    if (status != REPLAYD_OK)
        return status;
    replayd_writer *writer = create(table, &options);
    if (!writer)
        return FAIL_NO_MEMORY(error);
    status = writer_place(writer, error);
    if (status == REPLAYD_OK)
        status = greet_shards(writer, error);
    if (status == REPLAYD_OK && !table->schema)
        status = table_fetch_schema(table, table->client->timeout_seconds, error);
    if (status == REPLAYD_OK)
        *out = writer;
    else
        destroy(writer);
    return status;
}

static replayd_status flush(replayd_writer *writer, replayd_error *error)
{
    struct wait wait =
        wait_begin(writer->table->client->interrupter, writer->options.timeout_seconds);
    uint64_t last = writer->flush.begun + writer->flush.needed;
    replayd_status status = writer_status(writer, error);
    if (writer->flush.needed && status == REPLAYD_OK)
        writer_flush_by(writer, 0);
    while (writer->flush.ended < last && status == REPLAYD_OK)
        status = writer_wait(writer, &wait, error);
    return status;
}

replayd_status replayd_writer_flush(replayd_writer *writer, replayd_error *error)
{
    replayd_status status = CHECK_HANDLE(writer, writer->table->client, error);
    if (status != REPLAYD_OK)
        return status;
    pthread_mutex_lock(&writer->lock);
    status = flush(writer, error);
    pthread_mutex_unlock(&writer->lock);
    return status;
}

replayd_status replayd_writer_close(replayd_writer *writer, replayd_error *error)
{
    if (!writer || is_inherited(writer->table->client->process))
        return REPLAYD_OK;
    pthread_mutex_lock(&writer->lock);
    /* The last flush finishes each open chunk, even if pieces cover all of it. */
    writer->closing = writer->flush.needed = true;
    replayd_status status = flush(writer, error);
    if (status != REPLAYD_OK && error)
        error_format(error, "%s; %s steps were not confirmed", error->message,
                     text_count(writer->unconfirmed_steps).text);
    pthread_mutex_unlock(&writer->lock);
    destroy(writer);
    return status;
}
