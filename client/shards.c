#include "client/shards.h"

#include <math.h>
#include <stdlib.h>

#include "client/client.h"

/* How long the other shards have to answer, once one has. */
#define GRACE_SECONDS 1.0

/* The length of a list's first endpoint. A comma that no endpoint follows is part of a path. */
static size_t first_length(const char *list)
{
    const char *end = strchrnul(list, ',');
    while (*end && !endpoint_after(end + 1, IPC_PREFIX) && !endpoint_after(end + 1, TCP_PREFIX) &&
           endpoint_after(list, IPC_PREFIX))
        end = strchrnul(end + 1, ',');
    return (size_t)(end - list);
}

/* NULL after the last. */
static const char *rest_of(const char *list)
{
    return list && list[first_length(list)] ? list + first_length(list) + 1 : NULL;
}

static replayd_status open_shard(struct shard *shard, const char *list,
                                 const replayd_client_options *options, struct wait *wait,
                                 replayd_error *error)
{
    char *endpoint = list ? strndup(list, first_length(list)) : NULL;
    shard->address.path.folder = -1;
    replayd_status status =
        list && !endpoint
            ? FAIL_NO_MEMORY(error)
            : address_open(&shard->address, endpoint, options->dir, options->key_file, wait, error);
    free(endpoint);
    return status == REPLAYD_OK ? connection_open(&shard->address, &shard->connection, error)
                                : status;
}

static replayd_status join_endpoints(replayd_client *client, replayd_error *error)
{
    struct buffer text = {0};
    for (size_t i = 0; i < client->shard_count; i++) {
        const char *endpoint = client->shards[i].address.endpoint;
        put_bytes(&text, endpoint, strlen(endpoint));
        put_u8(&text, i + 1 < client->shard_count ? ',' : '\0');
    }
    client->endpoints = (char *)text.data;
    return text.failed ? FAIL_NO_MEMORY(error) : REPLAYD_OK;
}

static replayd_status await_first(const replayd_client *client, const struct wait *wait,
                                  replayd_error *error)
{
    for (size_t i = 0;; i++) {
        struct wait slice = wait_slice(wait, WATCH_SECONDS / (double)client->shard_count);
        replayd_status status = connection_await_welcome(
            client->shards[i % client->shard_count].connection, &slice, error);
        if (status != REPLAYD_TIMEOUT)
            return status;
        if (slice.deadline == wait->deadline && i + 1 >= client->shard_count)
            return FAIL(error, REPLAYD_UNAVAILABLE,
                        "no server answered at %s within %g s; is replayd listening there?",
                        client->endpoints, wait->seconds);
    }
}

static replayd_status await_others(const replayd_client *client, const struct wait *wait,
                                   replayd_error *error)
{
    struct wait grace = wait_slice(wait, GRACE_SECONDS);
    for (size_t i = 0; i < client->shard_count; i++) {
        replayd_status status =
            connection_await_welcome(client->shards[i].connection, &grace, error);
        if (status == REPLAYD_OK)
            status = client_check_distinct(client, i, error);
        if (status != REPLAYD_OK && status != REPLAYD_TIMEOUT)
            return status;
    }
    return REPLAYD_OK;
}

replayd_status client_connect(replayd_client *client, const replayd_client_options *options,
                              replayd_error *error)
{
    const char *list = address_choose_endpoint(options->endpoint, options->dir);
    size_t count = 1;
    for (const char *rest = list; (rest = rest_of(rest));)
        count++;
    if (count > MAX_SHARDS)
        return FAIL(error, REPLAYD_INVALID, "a client has at most %d shards, not %zu", MAX_SHARDS,
                    count);
    if (!(client->shards = calloc(count, sizeof *client->shards)))
        return FAIL_NO_MEMORY(error);
    double seconds = options->connect_timeout_seconds;
    struct wait wait = wait_begin(client->interrupter, seconds);
    replayd_status status = REPLAYD_OK;
    for (client->shard_count = 0; client->shard_count < count && status == REPLAYD_OK;
         list = rest_of(list))
        status = open_shard(&client->shards[client->shard_count++], list, options,
                            count == 1 ? &wait : NULL, error);
    /* A server that is known to be there gets as long to answer as for any other call. */
    if (count == 1 && client->shards[0].address.ipc[0])
        wait = wait_begin(client->interrupter, fmax(seconds, options->timeout_seconds));
    if (status == REPLAYD_OK)
        status = join_endpoints(client, error);
    if (status == REPLAYD_OK)
        status = await_first(client, &wait, error);
    return status == REPLAYD_OK ? await_others(client, &wait, error) : status;
}

void client_disconnect(replayd_client *client)
{
    for (size_t i = 0; i < client->shard_count; i++) {
        connection_close(client->shards[i].connection);
        address_close(&client->shards[i].address);
    }
    free(client->shards);
    free(client->endpoints);
}

bool client_is_up(const replayd_client *client, size_t shard)
{
    return client->shard_count == 1 || connection_is_up(client->shards[shard].connection);
}

/* The first that is up, or else the first. */
static size_t first_up(const replayd_client *client)
{
    for (size_t i = 0; i < client->shard_count; i++)
        if (client_is_up(client, i))
            return i;
    return 0;
}

bool client_can_spare(const replayd_client *client, size_t shard)
{
    return !client_is_up(client, shard) && client_is_up(client, first_up(client));
}

uint64_t client_store(const replayd_client *client, size_t shard)
{
    return connection_welcome(client->shards[shard].connection).store;
}

size_t client_rank(const replayd_client *client, size_t shard)
{
    size_t rank = 0;
    uint64_t store = client_store(client, shard);
    for (size_t i = 0; i < client->shard_count; i++)
        rank += client_store(client, i) < store;
    return rank;
}

replayd_status client_check_distinct(const replayd_client *client, size_t shard,
                                     replayd_error *error)
{
    uint64_t store = client_store(client, shard);
    for (size_t i = 0; i < client->shard_count; i++)
        if (i != shard && client_store(client, i) == store)
            return FAIL(error, REPLAYD_INVALID,
                        "%s and %s have the same store, or copies of one; each shard needs its own",
                        client->shards[shard].address.endpoint, client->shards[i].address.endpoint);
    return REPLAYD_OK;
}

replayd_status client_await(const replayd_client *client, size_t shard, struct call *call,
                            enum quorum quorum, const struct wait *wait, replayd_error *error)
{
    while (quorum == EVERY_SHARD || !client_can_spare(client, shard)) {
        struct wait slice = wait_slice(wait, WATCH_SECONDS);
        replayd_status status = call_wait(call, &slice, error);
        if (status != REPLAYD_TIMEOUT || slice.deadline == wait->deadline)
            return status;
    }
    return REPLAYD_OK;
}

void client_name_shard(const replayd_client *client, size_t shard, replayd_error *error)
{
    if (error && client->shard_count > 1)
        error_format(error, "on the shard at %s, %s", client->shards[shard].address.endpoint,
                     error->message);
}

void client_explain_timeout(const replayd_client *client, const char *cause, replayd_error *error)
{
    connection_explain_timeout(client->shards[first_up(client)].connection, cause, error);
    size_t down = 0;
    for (size_t i = 0; i < client->shard_count; i++)
        down += !client_is_up(client, i);
    if (error && down > 0)
        error_format(error, "%s (shards that are down: %zu of %zu)", error->message, down,
                     client->shard_count);
}
