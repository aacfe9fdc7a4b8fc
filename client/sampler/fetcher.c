#include "client/sampler/fetcher.h"

#include <math.h>

static bool is_stopped(void *ring)
{
    return ring_is_stopped(ring);
}

/* The caller's timeout is its own affair: a fetcher keeps trying until the sampler is closed. */
static struct wait until_stopped(const struct fetcher *fetcher)
{
    return wait_begin((struct interrupter){is_stopped, fetcher->ring}, INFINITY);
}

static replayd_status ask(const struct fetcher *fetcher, const struct wire_sample *sample,
                          struct call **call, replayd_error *error)
{
    struct buffer request = table_request(fetcher->table);
    wire_sample_put(&request, sample);
    return call_start(fetcher->table->client->connection, WIRE_SAMPLE, request, NULL, call, error);
}

/* Repeats the call while the table has no window to give. */
static replayd_status await_reply(const struct fetcher *fetcher, struct call *call,
                                  struct span *body, replayd_error *error)
{
    struct wait wait = until_stopped(fetcher);
    for (;;) {
        replayd_status status = call_wait(call, &wait, error);
        if (status == REPLAYD_OK)
            status = call_result(call, body, error);
        if (status != REPLAYD_TIMEOUT)
            return status;
        ring_note_delay(fetcher->ring, error->message);
        status = wait_pause(&wait, error);
        if (status != REPLAYD_OK)
            return status;
        call_repeat(call);
    }
}

/* Lists a reply's slices, checking that they carry on exactly where `sample` stands, and moves it
 * past them. The first may start its window again, if the rest of that was evicted. */
static replayd_status take_slices(struct fetcher *fetcher, struct span body,
                                  struct wire_sample *sample, replayd_error *error)
{
    uint32_t batch_size = fetcher->first_request.draws, first_row = batch_size - sample->draws;
    buffer_clear(&fetcher->slices);
    do {
        struct wire_slice slice = wire_slice_take(&body);
        bool restarts = fetcher->slices.size == 0 && slice.offset == 0;
        uint64_t end = (uint64_t)slice.offset + slice.flags.size;
        slice.draw += first_row;
        if (body.failed || sample->draws == 0 || slice.draw != batch_size - sample->draws ||
            (slice.offset != sample->resume.offset && !restarts) || end > sample->shape.length)
            return client_malformed_reply(error);
        put_bytes(&fetcher->slices, &slice, sizeof slice);
        bool completes = end == sample->shape.length;
        sample->first_draw += completes;
        sample->draws -= completes;
        sample->resume.offset = completes ? 0 : (uint32_t)end;
        sample->resume.stream = slice.slice.stream;
        sample->resume.position = slice.slice.first + slice.slice.rows.to;
    } while (body.size > 0);
    return fetcher->slices.failed ? FAIL_NO_MEMORY(error) : REPLAYD_OK;
}

static replayd_status fill(struct fetcher *fetcher, replayd_batch *batch, replayd_error *error)
{
    struct wire_sample sample = fetcher->first_request;
    sample.first_draw = batch->number * sample.draws;
    struct wait wait = until_stopped(fetcher);
    struct call *call = NULL;
    replayd_status status = ask(fetcher, &sample, &call, error);
    if (status == REPLAYD_OK)
        status = ring_await_writable(batch, &wait, error);
    while (call && status == REPLAYD_OK) {
        struct call *next = NULL;
        struct span body;
        status = await_reply(fetcher, call, &body, error);
        if (status == REPLAYD_OK)
            status = take_slices(fetcher, body, &sample, error);
        if (status == REPLAYD_OK && sample.draws > 0)
            status = ask(fetcher, &sample, &next, error);
        if (status == REPLAYD_OK)
            status =
                decoder_run(fetcher->decoder, (const struct wire_slice *)fetcher->slices.data,
                            fetcher->slices.size / sizeof(struct wire_slice), batch->host, error);
        call_free(call);
        call = next;
    }
    call_free(call);
    return status;
}

static void *run(void *argument)
{
    struct fetcher *fetcher = argument;
    thread_defer_to_others();
    for (replayd_batch *batch; (batch = ring_claim(fetcher->ring));) {
        batch->status = fill(fetcher, batch, &batch->error);
        ring_publish(batch);
    }
    return NULL;
}

replayd_status fetcher_start(struct fetcher *fetcher, replayd_error *error)
{
    fetcher->decoder = decoder_create(fetcher->table, ring_layout(fetcher->ring));
    if (!fetcher->decoder)
        return FAIL_NO_MEMORY(error);
    replayd_status status = thread_start(&fetcher->thread, "replayd-fetch", run, fetcher, error);
    if (status != REPLAYD_OK)
        decoder_free(fetcher->decoder);
    return status;
}

void fetcher_join(struct fetcher *fetcher)
{
    pthread_join(fetcher->thread, NULL);
    decoder_free(fetcher->decoder);
    buffer_free(&fetcher->slices);
}
