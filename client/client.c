#include "client/client.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_MOST_THREADS = 8 };

const char *replayd_version(void)
{
    return REPLAYD_VERSION;
}

const char *replayd_dtype_name(replayd_dtype dtype)
{
    return dtype_name(dtype);
}

size_t replayd_dtype_size(replayd_dtype dtype)
{
    return dtype_size(dtype);
}

replayd_status options_read(void *options, size_t size, size_t least_size, const void *given,
                            replayd_error *error)
{
    size_t given_size = given ? *(const size_t *)given : size;
    if (given_size < least_size)
        return FAIL(error, REPLAYD_INVALID, "the options were not filled by their _OPTIONS_INIT");
    if (given_size > size)
        return FAIL(error, REPLAYD_INVALID,
                    "the options come from a newer header than libreplayd " REPLAYD_VERSION
                    ", or were not filled by their _OPTIONS_INIT");
    if (given)
        memcpy(options, given, given_size);
    return REPLAYD_OK;
}

bool is_inherited(pid_t process)
{
    return process != getpid();
}

replayd_status client_check(const replayd_client *client, const char *what, replayd_error *error)
{
    if (is_inherited(client->process))
        return FAIL(error, REPLAYD_INVALID,
                    "this %s belongs to the process that this one was forked from; connect again",
                    what);
    return REPLAYD_OK;
}

replayd_status client_malformed_reply(replayd_error *error)
{
    return FAIL(error, REPLAYD_CORRUPT, "the server's reply is malformed");
}

replayd_status client_call(replayd_client *client, enum wire_kind kind, struct buffer request,
                           double seconds, struct call **call, struct span *body,
                           replayd_error *error)
{
    struct wait wait = wait_begin(client->interrupter, seconds);
    replayd_status status = call_start(client->connection, kind, request, NULL, call, error);
    if (status == REPLAYD_OK)
        status = call_wait(*call, &wait, error);
    if (status == REPLAYD_OK)
        status = call_result(*call, body, error);
    if (status != REPLAYD_OK) {
        call_free(*call);
        *call = NULL;
    }
    return status;
}

static replayd_status check_options(replayd_client_options *options, replayd_error *error)
{
    if (options->threads == REPLAYD_UNSET)
        options->threads = (int64_t)min_u64(thread_cores(), DEFAULT_MOST_THREADS);
    if (options->threads < 1 || options->threads > POOL_MAX_THREADS)
        return FAIL(error, REPLAYD_INVALID, "threads must be 1 to %d, not %" PRId64,
                    POOL_MAX_THREADS, options->threads);
    replayd_status status = wait_check_seconds("the timeout", options->timeout_seconds, error);
    if (status != REPLAYD_OK)
        return status;
    return wait_check_seconds("the connect timeout", options->connect_timeout_seconds, error);
}

static replayd_status connect_client(replayd_client *client, const replayd_client_options *options,
                                     replayd_error *error)
{
    double seconds = options->connect_timeout_seconds;
    struct wait wait = wait_begin(client->interrupter, seconds);
    replayd_status status = address_open(&client->address, options->endpoint, options->dir,
                                         options->key_file, &wait, error);
    /* A server that is known to be there gets as long to answer as for any other call. */
    if (client->address.ipc[0])
        wait = wait_begin(client->interrupter, fmax(seconds, options->timeout_seconds));
    if (status == REPLAYD_OK)
        status = connection_open(&client->address, &wait, &client->connection, error);
    if (status == REPLAYD_OK)
        status = pool_open((size_t)options->threads, &client->pool, error);
    return status;
}

replayd_status replayd_client_open(const replayd_client_options *given, replayd_client **out,
                                   replayd_error *error)
{
    *out = NULL;
    replayd_client_options options = REPLAYD_CLIENT_OPTIONS_INIT;
    replayd_status status =
        options_read(&options, sizeof options, END_OF(replayd_client_options, interrupted_context),
                     given, error);
    if (status == REPLAYD_OK)
        status = check_options(&options, error);
    if (status != REPLAYD_OK)
        return status;
    replayd_client *client = calloc(1, sizeof *client);
    if (!client)
        return FAIL_NO_MEMORY(error);
    client->references = 1;
    client->process = getpid();
    client->interrupter = (struct interrupter){options.interrupted, options.interrupted_context};
    client->timeout_seconds = options.timeout_seconds;
    status = connect_client(client, &options, error);
    if (status == REPLAYD_OK)
        *out = client;
    else
        replayd_client_close(client);
    return status;
}

const char *replayd_client_endpoint(const replayd_client *client)
{
    return client->address.endpoint;
}

void replayd_client_close(replayd_client *client)
{
    if (!client || is_inherited(client->process) || --client->references > 0)
        return;
    connection_close(client->connection);
    pool_close(client->pool);
    address_close(&client->address);
    free(client);
}
