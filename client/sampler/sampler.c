/* Opening a sampler, and the caller's side of it. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "client/sampler/fetcher.h"

enum { MAX_FETCHERS = 4, MAX_PREFETCH = 1024, MAX_GPU_SLOTS = 1024 };

struct replayd_sampler {
    replayd_table *table;
    double timeout_seconds;
    struct ring *ring;
    size_t fetcher_count;
    struct fetcher fetchers[MAX_FETCHERS];
};

/* What the options come to. */
struct plan {
    replayd_sampler_options options;
    int device;
    struct layout *layout;
};

static replayd_status parse_device(const char *name, int *device, replayd_error *error)
{
    *device = HOST;
    if (!name || strcmp(name, "cpu") == 0)
        return REPLAYD_OK;
    const char *number = strcmp(name, "cuda") == 0 ? "0" : endpoint_after(name, "cuda:");
    size_t digits = number ? strspn(number, "0123456789") : 0;
    if (digits == 0 || digits > 4 || number[digits])
        return FAIL(error, REPLAYD_INVALID, "a device is \"cpu\" or \"cuda:N\", not \"%s\"", name);
    *device = (int)strtol(number, NULL, 10);
    return REPLAYD_OK;
}

static replayd_status check_range(const char *name, int64_t value, int64_t least, int64_t most,
                                  replayd_error *error)
{
    if (value >= least && value <= most)
        return REPLAYD_OK;
    return FAIL(error, REPLAYD_INVALID, "%s must be at %s %" PRId64 ", not %" PRId64, name,
                value < least ? "least" : "most", value < least ? least : most, value);
}

static replayd_status check_options(struct plan *plan, replayd_error *error)
{
    const replayd_sampler_options *options = &plan->options;
    replayd_status status = parse_device(options->device, &plan->device, error);
    if (status == REPLAYD_OK)
        status = check_range("batch_size", options->batch_size, 1, INT64_MAX, error);
    if (status == REPLAYD_OK)
        status = check_range("length", options->length, 1, INT64_MAX, error);
    if (status == REPLAYD_OK)
        status = check_range("prefetch", options->prefetch, 0, MAX_PREFETCH, error);
    if (status == REPLAYD_OK)
        status = check_range("slots", options->slots, 1,
                             plan->device == HOST ? REPLAYD_UNLIMITED : MAX_GPU_SLOTS, error);
    if (status == REPLAYD_OK)
        status = wait_check_seconds("the timeout", options->timeout_seconds, error);
    return status;
}

static replayd_status await_schema(replayd_table *table, const replayd_sampler_options *options,
                                   replayd_error *error)
{
    struct wait wait = wait_begin(table->client->interrupter, options->timeout_seconds);
    while (!table->schema) {
        /* Even with no time left, the server gets a moment to answer. */
        replayd_status status =
            table_fetch_schema(table, fmax(wait.deadline - clock_now(), 1), error);
        if (status != REPLAYD_OK || table->schema)
            return status;
        status = wait_pause(&wait, error);
        if (status == REPLAYD_TIMEOUT && error)
            error_format(error,
                         "%s: table \"%s\" has 0 steps and a window needs %" PRId64
                         "; is an actor running?",
                         error->message, table->name, options->length);
        if (status != REPLAYD_OK)
            return status;
    }
    return REPLAYD_OK;
}

static replayd_status make_plan(replayd_table *table, const replayd_sampler_options *given,
                                struct plan *plan, replayd_error *error)
{
    *plan = (struct plan){REPLAYD_SAMPLER_OPTIONS_INIT};
    replayd_status status = table_check(table, "table", error);
    if (status == REPLAYD_OK)
        status = options_read(&plan->options, sizeof plan->options,
                              END_OF(replayd_sampler_options, timeout_seconds), given, error);
    if (status == REPLAYD_OK)
        status = check_options(plan, error);
    if (status == REPLAYD_OK)
        status = await_schema(table, &plan->options, error);
    if (status == REPLAYD_OK)
        status = layout_create(table->schema, &plan->options, &plan->layout, error);
    return status;
}

static int64_t times_slots(size_t bytes, int64_t slots)
{
    return slots > INT64_MAX / (int64_t)bytes ? REPLAYD_UNLIMITED : (int64_t)bytes * slots;
}

replayd_status replayd_sampler_memory(replayd_table *table, const replayd_sampler_options *options,
                                      int64_t *host_bytes, int64_t *device_bytes,
                                      replayd_error *error)
{
    struct plan plan;
    replayd_status status = make_plan(table, options, &plan, error);
    if (status != REPLAYD_OK)
        return status;
    *host_bytes = times_slots(plan.layout->host_bytes, plan.options.slots);
    *device_bytes =
        plan.device == HOST ? 0 : times_slots(plan.layout->device_bytes, plan.options.slots);
    free(plan.layout);
    return REPLAYD_OK;
}

static replayd_status start_fetchers(replayd_sampler *sampler,
                                     const replayd_sampler_options *options, replayd_error *error)
{
    struct wire_sample request = {
        .shape = {(uint32_t)options->length, options->cross_episodes},
        .seed = options->seeded ? options->seed : random_entropy(),
        .draws = (uint32_t)options->batch_size,
        .fields = ring_layout(sampler->ring)->fields,
    };
    for (; sampler->fetcher_count < clamp_u64((uint64_t)options->prefetch, 1, MAX_FETCHERS);
         sampler->fetcher_count++) {
        struct fetcher *fetcher = &sampler->fetchers[sampler->fetcher_count];
        *fetcher = (struct fetcher){sampler->table, sampler->ring, request};
        replayd_status status = fetcher_start(fetcher, error);
        if (status != REPLAYD_OK)
            return status;
    }
    return REPLAYD_OK;
}

replayd_status replayd_sampler_open(replayd_table *table, const replayd_sampler_options *options,
                                    replayd_sampler **out, replayd_error *error)
{
    *out = NULL;
    struct plan plan;
    struct ring *ring;
    replayd_status status = make_plan(table, options, &plan, error);
    if (status == REPLAYD_OK)
        status = ring_open(plan.layout, plan.device, (uint64_t)plan.options.slots,
                           (uint64_t)plan.options.prefetch, &ring, error);
    if (status != REPLAYD_OK)
        return status;
    replayd_sampler *sampler = malloc(sizeof *sampler);
    if (!sampler) {
        ring_close(ring);
        return FAIL_NO_MEMORY(error);
    }
    *sampler = (replayd_sampler){table, plan.options.timeout_seconds, ring};
    table->references++;
    status = start_fetchers(sampler, &plan.options, error);
    if (status == REPLAYD_OK)
        *out = sampler;
    else
        replayd_sampler_close(sampler);
    return status;
}

replayd_status replayd_sampler_next(replayd_sampler *sampler, void *stream, replayd_batch **batch,
                                    replayd_error *error)
{
    *batch = NULL;
    replayd_status status = table_check(sampler ? sampler->table : NULL, "sampler", error);
    if (status != REPLAYD_OK)
        return status;
    replayd_client *client = sampler->table->client;
    struct wait wait = wait_begin(client->interrupter, sampler->timeout_seconds);
    replayd_error delay;
    status = ring_take(sampler->ring, stream, &wait, batch, &delay, error);
    if (status == REPLAYD_TIMEOUT)
        connection_explain_timeout(
            client->connection, delay.message[0] ? delay.message : "the batch is still on its way",
            error);
    return status;
}

void replayd_sampler_close(replayd_sampler *sampler)
{
    if (!sampler || is_inherited(sampler->table->client->process))
        return;
    ring_stop(sampler->ring);
    for (size_t i = 0; i < sampler->fetcher_count; i++)
        fetcher_join(&sampler->fetchers[i]);
    ring_close(sampler->ring);
    replayd_table_close(sampler->table);
    free(sampler);
}
