/* Reading given steps, and listing the episodes that there are to read. */
#include <inttypes.h>

#include "client/ids.h"
#include "client/sampler/gather.h"
#include "client/sampler/ring.h"

static replayd_status read_ids(replayd_table *table, const uint8_t *ids, replayd_batch *batch,
                               replayd_error *error)
{
    const struct layout *layout = ring_layout(batch->ring);
    uint64_t store = connection_welcome(table->client->connection).store;
    struct gatherer gatherer;
    replayd_status status = gatherer_init(&gatherer, table, layout, error);
    for (size_t i = 0; i < layout->draws && status == REPLAYD_OK; i++) {
        struct step_id id = id_load(ids + i * REPLAYD_ID_BYTES);
        gatherer.draws[i].stretch =
            (struct stretch){id.stream, id.position, 0, layout->shape.length};
        if (id.store != store)
            status = FAIL(error, REPLAYD_NOT_FOUND,
                          "id %zu is not from the store that has table \"%s\"", i, table->name);
    }
    struct wait wait = wait_begin(table->client->interrupter, table->client->timeout_seconds);
    if (status == REPLAYD_OK &&
        (status = gather(&gatherer, 0, batch->host, &wait, error)) == REPLAYD_NOT_FOUND)
        error_format(error, "id %zu: %s", gatherer.next, error->message);
    gatherer_free(&gatherer);
    return status;
}

replayd_status replayd_table_read(replayd_table *table, const uint8_t *ids, size_t id_count,
                                  int64_t length, replayd_names fields, replayd_batch **out,
                                  replayd_error *error)
{
    *out = NULL;
    replayd_status status = CHECK_HANDLE(table, table->client, error);
    if (status != REPLAYD_OK)
        return status;
    if (id_count < 1 || id_count > INT32_MAX || length < 1 || length > INT32_MAX)
        return FAIL(error, REPLAYD_INVALID,
                    "cannot read %zu ids with a length of %" PRId64 "; each must be at least 1",
                    id_count, length);
    replayd_sampler_options options = REPLAYD_SAMPLER_OPTIONS_INIT;
    options.batch_size = (int64_t)id_count;
    options.length = length;
    options.fields = fields;
    struct layout *layout;
    struct ring *ring;
    status = table_require_schema(table, error);
    if (status == REPLAYD_OK)
        status = layout_create(table->schema, &options, &layout, error);
    if (status == REPLAYD_OK)
        status = ring_open(layout, HOST, 1, 1, &ring, error);
    if (status != REPLAYD_OK)
        return status;
    replayd_batch *batch = ring_claim(ring);
    batch->status = read_ids(table, ids, batch, &batch->error);
    ring_publish(batch);
    struct wait no_wait = wait_begin((struct interrupter){0}, 0);
    status = ring_take(ring, NULL, &no_wait, out, &(replayd_error){{0}}, error);
    ring_close(ring);
    return status;
}

replayd_status replayd_table_episodes(replayd_table *table, const replayd_episode *after,
                                      replayd_episode *episodes, size_t most, size_t *count,
                                      replayd_error *error)
{
    *count = 0;
    replayd_status status = CHECK_HANDLE(table, table->client, error);
    if (status != REPLAYD_OK)
        return status;
    replayd_client *client = table->client;
    struct buffer request = table_request(table);
    put_u64(&request, after ? (uint64_t)after->stream : 0);
    put_u64(&request, after ? id_load(after->first_id).position + (uint64_t)after->length : 0);
    put_u32(&request, (uint32_t)min_u64(most, WIRE_MAX_EPISODES));
    struct call *call;
    struct span body;
    status =
        client_call(client, WIRE_EPISODES, request, client->timeout_seconds, &call, &body, error);
    if (status != REPLAYD_OK)
        return status;
    uint64_t store = connection_welcome(client->connection).store;
    for (; body.size > 0 && *count < most; ++*count) {
        struct wire_episode found = wire_episode_take(&body);
        episodes[*count] =
            (replayd_episode){.ending = found.terminated ? REPLAYD_TERMINATED : REPLAYD_TRUNCATED,
                              (int64_t)found.length,
                              (int64_t)found.ordinal};
        id_store(episodes[*count].first_id, (struct step_id){store, found.stream, found.first});
    }
    call_free(call);
    return body.failed ? client_malformed_reply(error) : REPLAYD_OK;
}
