#include "client/sampler/fetcher.h"

#include <math.h>

#include "base/random.h"

static bool is_stopped(void *ring)
{
    return ring_is_stopped(ring);
}

/* The caller's timeout is its own affair: a fetcher keeps trying until the sampler is closed. */
static struct wait until_stopped(const struct fetcher *fetcher)
{
    return wait_begin((struct interrupter){is_stopped, fetcher->source->ring}, INFINITY);
}

/* Repeats the call while the table has nothing to give. */
static replayd_status await_draws(const struct fetcher *fetcher, struct call *call,
                                  struct span *body, replayd_error *error)
{
    struct wait wait = until_stopped(fetcher);
    for (;;) {
        replayd_status status = call_wait(call, &wait, error);
        if (status == REPLAYD_OK)
            status = call_result(call, body, error);
        if (status != REPLAYD_TIMEOUT)
            return status;
        ring_note_delay(fetcher->source->ring, error->message);
        status = wait_pause(&wait, error);
        if (status != REPLAYD_OK)
            return status;
        if (ring_is_stopped(fetcher->source->ring))
            return FAIL(error, REPLAYD_INTERRUPTED, "the sampler is closed");
        call_repeat(call);
    }
}

static bool fits_shape(const struct draw *draw, const struct shape *shape)
{
    if (shape->kind != SHAPE_TRANSITION)
        return draw->stretch.before == 0 && draw->stretch.rows == shape->length && draw->steps == 0;
    return draw->stretch.before <= shape->history && draw->steps >= 1 &&
           draw->steps <= shape->length && draw->stretch.rows - draw->steps <= 1;
}

/* Fills the draws from `first` on, as many as the request is for. */
static replayd_status draw(struct fetcher *fetcher, replayd_batch *batch,
                           struct draw_request request, size_t first)
{
    replayd_table *table = fetcher->source->table;
    request.first = batch->number * fetcher->gatherer.layout->draws + first;
    request.delivered = fetcher->source->delivered;
    struct buffer bytes = table_request(table);
    draw_request_put(&bytes, &request);
    struct call *call;
    struct span body = {0};
    replayd_status status =
        call_start(table->client->connection, WIRE_DRAW, bytes, NULL, &call, &batch->error);
    if (status == REPLAYD_OK)
        status = await_draws(fetcher, call, &body, &batch->error);
    uint8_t flags = take_u8(&body);
    fetcher->reward_comes_later = flags & DRAW_REWARD_COMES_LATER;
    if (flags & DRAW_CHARGED)
        fetcher->source->is_charged = true;
    for (size_t i = first; i < first + request.count && status == REPLAYD_OK; i++) {
        fetcher->gatherer.draws[i] = draw_take(&body);
        if (body.failed || !fits_shape(&fetcher->gatherer.draws[i], &request.shape))
            status = client_malformed_reply(&batch->error);
    }
    call_free(call);
    return status;
}

static replayd_status draw_batch(struct fetcher *fetcher, replayd_batch *batch)
{
    struct draw_request request = fetcher->source->request;
    size_t draws = fetcher->gatherer.layout->draws;
    replayd_status status = REPLAYD_OK;
    for (size_t first = 0; first < draws && status == REPLAYD_OK; first += request.count) {
        request.count = (uint32_t)min_u64(draws - first, WIRE_MAX_DRAWS);
        status = draw(fetcher, batch, request, first);
    }
    return status;
}

/* A draw that is evicted before it has been read is replaced by another. */
static replayd_status fill(struct fetcher *fetcher, replayd_batch *batch)
{
    const struct source *source = fetcher->source;
    struct gatherer *gatherer = &fetcher->gatherer;
    struct wait wait = until_stopped(fetcher);
    struct draw_request again = source->request;
    again.replaces = true;
    again.count = 1;
    replayd_status status = ring_await_writable(batch, &wait, &batch->error);
    for (size_t first = 0; status == REPLAYD_OK;) {
        status = gather(gatherer, first, batch->host, &wait, &batch->error);
        if (status != REPLAYD_NOT_FOUND)
            break;
        first = gatherer->next;
        again.seed = random_at(again.seed, first); /* or it might pick the oldest step every time */
        status = draw(fetcher, batch, again, first);
    }
    if (status == REPLAYD_OK)
        derive(source->table->schema, gatherer->layout, gatherer->draws,
               (struct derivation){source->gamma, source->beta, source->padding,
                                   fetcher->reward_comes_later},
               batch->host);
    return status;
}

static void *run(void *argument)
{
    struct fetcher *fetcher = argument;
    struct source *source = fetcher->source;
    thread_defer_to_others();
    for (;;) {
        pthread_mutex_lock(&source->turn);
        replayd_batch *batch = ring_claim(source->ring);
        if (batch)
            batch->status = draw_batch(fetcher, batch);
        pthread_mutex_unlock(&source->turn);
        if (!batch)
            return NULL;
        if (batch->status == REPLAYD_OK)
            batch->status = fill(fetcher, batch);
        ring_publish(batch);
    }
}

replayd_status fetcher_start(struct fetcher *fetcher, struct source *source, replayd_error *error)
{
    fetcher->source = source;
    replayd_status status =
        gatherer_init(&fetcher->gatherer, source->table, ring_layout(source->ring), error);
    if (status == REPLAYD_OK)
        status = thread_start(&fetcher->thread, "replayd-fetch", run, fetcher, error);
    if (status != REPLAYD_OK)
        gatherer_free(&fetcher->gatherer);
    return status;
}

void fetcher_join(struct fetcher *fetcher)
{
    pthread_join(fetcher->thread, NULL);
    gatherer_free(&fetcher->gatherer);
}
