/* The courier: it sends parcels, and takes flushes from their beginning to their end.
 *
 * One insert is in flight at a time, so a retry is simply the same bytes again, and parcels gather
 * into larger inserts whenever the disk is the slower side. */
#include <math.h>
#include <stdlib.h>

#include "client/writer/writer.h"

#define EAGER_BYTES (512 * KB) /* of parcels, that are worth a commit without a flush */
#define RETRY_SECONDS 0.25

void parcel_free(struct parcel *parcel)
{
    buffer_free(&parcel->bytes);
    free(parcel);
}

void writer_flush_by(replayd_writer *writer, double due)
{
    writer->flush.needed = true;
    if (due < writer->flush.due) {
        writer->flush.due = due;
        task_schedule(&writer->courier, due);
    }
}

static bool should_send(const replayd_writer *writer)
{
    bool flush_waits =
        writer->flush.streams_behind == 0 && writer->parcels_confirmed < writer->flush.parcels;
    return !writer->insert.call && (flush_waits || writer->outbox_bytes >= EAGER_BYTES);
}

void writer_post(replayd_writer *writer, struct stream *stream, struct parcel *parcel,
                 enum chunk_role role)
{
    list_push(&writer->outbox, &parcel->link);
    writer->outbox_bytes += parcel->bytes.size;
    writer->uncovered_steps -= parcel->new_steps;
    writer->parcels_made++;
    if (stream->flush_target > 0 &&
        (stream->covered >= stream->flush_target || role == ROLE_LAST)) {
        stream->flush_target = 0;
        writer->flush.streams_behind--;
        writer->flush.parcels = writer->parcels_made;
    }
    if (should_send(writer) && !writer->failure)
        task_schedule(&writer->courier, 0);
    pthread_cond_broadcast(&writer->progress);
}

static void begin_flush(replayd_writer *writer)
{
    writer->flush.begun++;
    writer->flush.needed = false;
    writer->flush.due = INFINITY;
    writer->flush.parcels = writer->parcels_made;
    for (size_t i = 0; i < writer->stream_count; i++) {
        struct stream *stream = &writer->streams[i];
        uint64_t progress = stream_appended_progress(stream);
        uint64_t target = writer->closing && progress > 0 ? UNTIL_CLOSED : progress;
        if (target > (writer->flush.claims ? 0 : stream->covered)) {
            stream->flush_target = target;
            writer->flush.streams_behind++;
            task_schedule(&stream->encoder, 0);
        }
    }
    writer->flush.claims = false;
}

/* Flushes never overlap, so that a server that is away is owed one at most. */
static void advance_flush(replayd_writer *writer)
{
    for (;;) {
        if (writer->flush.streams_behind > 0 || writer->parcels_confirmed < writer->flush.parcels)
            return;
        if (writer->flush.ended < writer->flush.begun) {
            writer->flush.ended++;
            pthread_cond_broadcast(&writer->progress);
        }
        if (writer->flush.due > clock_now()) {
            task_schedule(&writer->courier, writer->flush.due);
            return;
        }
        begin_flush(writer);
    }
}

static void send_insert(replayd_writer *writer)
{
    struct list parcels;
    list_init(&parcels);
    while (!list_is_empty(&writer->outbox)) {
        const struct parcel *parcel = LIST_FIRST(&writer->outbox, struct parcel, link);
        if (writer->insert.parcels > 0 &&
            writer->insert.bytes + parcel->bytes.size > writer->server.insert_bytes)
            break;
        list_push(&parcels, list_pop(&writer->outbox));
        writer->outbox_bytes -= parcel->bytes.size;
        writer->insert.bytes += parcel->bytes.size;
        writer->insert.steps += parcel->new_steps;
        writer->insert.parcels++;
    }
    uint64_t bytes = writer->insert.bytes, steps = writer->confirmed_steps + writer->insert.steps;
    pthread_mutex_unlock(&writer->lock);
    struct buffer request = table_request(writer->table);
    put_u64(&request, writer->id);
    put_u64(&request, steps);
    buffer_reserve(&request, bytes);
    while (!list_is_empty(&parcels)) {
        struct parcel *parcel = LIST_POP(&parcels, struct parcel, link);
        put_bytes(&request, parcel->bytes.data, parcel->bytes.size);
        parcel_free(parcel);
    }
    pthread_mutex_lock(&writer->lock);
    replayd_error error;
    replayd_status status = call_start(writer->table->client->connection, WIRE_INSERT, request,
                                       &writer->courier, &writer->insert.call, &error);
    if (status != REPLAYD_OK)
        writer_fail(writer, status, error.message);
}

static void accept_answer(replayd_writer *writer)
{
    struct span body;
    replayd_status status = call_result(writer->insert.call, &body, &writer->error);
    if (status == REPLAYD_FULL || status == REPLAYD_NO_MEMORY || status == REPLAYD_SYSTEM) {
        writer->insert.retry_at = clock_now() + RETRY_SECONDS;
    } else if (status != REPLAYD_OK) {
        writer_fail(writer, status, writer->error.message);
    } else {
        uint8_t flags = take_u8(&body);
        writer->closes_chunks = flags & WIRE_CLOSE_CHUNKS;
        if (flags & WIRE_ASK_ADMISSION && writer->admitted_steps == ADMITS_ALL)
            writer->admitted_steps = writer->appended_steps; /* the table has been reconfigured */
        writer->parcels_confirmed += writer->insert.parcels;
        writer->confirmed_steps += writer->insert.steps;
        writer->error.message[0] = '\0';
        call_free(writer->insert.call);
        writer->insert = (struct insert){0};
        pthread_cond_broadcast(&writer->progress);
    }
}

static void follow_insert(replayd_writer *writer)
{
    struct insert *insert = &writer->insert;
    if (insert->call && insert->retry_at == 0 && call_is_done(insert->call))
        accept_answer(writer);
    if (insert->retry_at > clock_now()) {
        task_schedule(&writer->courier, insert->retry_at);
    } else if (insert->retry_at > 0) {
        insert->retry_at = 0;
        call_repeat(insert->call);
    }
}

void run_courier(struct task *task, struct codec *codec)
{
    (void)codec;
    replayd_writer *writer = CONTAINER_OF(task, replayd_writer, courier);
    pthread_mutex_lock(&writer->lock);
    if (!writer->failure)
        follow_insert(writer);
    if (!writer->failure)
        advance_flush(writer);
    if (!writer->failure && should_send(writer))
        send_insert(writer);
    pthread_mutex_unlock(&writer->lock);
}
