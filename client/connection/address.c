#include "client/connection/address.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *from_environment(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

const char *address_choose_endpoint(const char *endpoint, const char *dir)
{
    return endpoint || dir ? endpoint : from_environment("REPLAYD_ENDPOINT");
}

static replayd_status resolve(struct address *address, const char *endpoint, const char *dir,
                              replayd_error *error)
{
    if (endpoint && dir)
        return FAIL(error, REPLAYD_INVALID, "give an endpoint or a dir, not both");
    if (!endpoint && !dir)
        dir = from_environment("REPLAYD_DIR");
    const char *path = endpoint ? endpoint_after(endpoint, IPC_PREFIX) : NULL;
    if (!endpoint)
        address->endpoint = endpoint_for_path(dir ? dir : DEFAULT_STORE_DIR, STORE_SOCKET_NAME);
    else if (path && path[0])
        address->endpoint = endpoint_for_path(path, NULL);
    else if (endpoint_after(endpoint, TCP_PREFIX))
        address->endpoint = strdup(endpoint);
    else
        return FAIL(error, REPLAYD_INVALID,
                    "an endpoint is ipc://PATH or tcp://HOST:PORT, not \"%s\"; a store's folder "
                    "goes in dir",
                    endpoint);
    if (!address->endpoint)
        return FAIL(error, REPLAYD_SYSTEM, "cannot resolve the address: %s", strerror(errno));
    return REPLAYD_OK;
}

/* ZeroMQ would keep trying by itself, but never says why it fails. */
static replayd_status await_listener(struct address *address, const char *path, struct wait *wait,
                                     replayd_error *error)
{
    for (;;) {
        replayd_status status = socket_path_open(&address->path, path, error);
        if (!wait || (status != REPLAYD_OK && status != REPLAYD_NOT_FOUND))
            return status;
        int cause = status == REPLAYD_OK ? socket_path_probe(&address->path) : ENOENT;
        if (cause == 0)
            return REPLAYD_OK;
        socket_path_close(&address->path);
        if (cause != ENOENT && cause != ECONNREFUSED)
            return FAIL(error, REPLAYD_UNAVAILABLE, "cannot connect (%s) to %s", strerror(cause),
                        address->endpoint);
        status = wait_pause(wait, error);
        if (status == REPLAYD_TIMEOUT)
            return FAIL(error, REPLAYD_UNAVAILABLE,
                        "no server is running at %s; start replayd, or give its endpoint or dir",
                        address->endpoint);
        if (status != REPLAYD_OK)
            return status;
    }
}

static replayd_status read_keys(struct address *address, const char *key_file, replayd_error *error)
{
    if (!key_file && !(key_file = from_environment("REPLAYD_KEY_FILE")))
        return REPLAYD_OK;
    struct key_file keys;
    replayd_status status = key_file_read(&keys, key_file, KEY_OF_CLIENT, error);
    if (status == REPLAYD_OK) {
        address->secret = keys.secret;
        address->server_key = keys.peers[0];
    }
    return status;
}

replayd_status address_open(struct address *address, const char *endpoint, const char *dir,
                            const char *key_file, struct wait *wait, replayd_error *error)
{
    *address = (struct address){.path.folder = -1};
    replayd_status status = resolve(address, endpoint, dir, error);
    const char *path = status == REPLAYD_OK ? endpoint_after(address->endpoint, IPC_PREFIX) : NULL;
    if (path && (status = await_listener(address, path, wait, error)) == REPLAYD_OK)
        snprintf(address->ipc, sizeof address->ipc, IPC_PREFIX "%s",
                 address->path.address.sun_path);
    return status == REPLAYD_OK && !path ? read_keys(address, key_file, error) : status;
}

void address_close(struct address *address)
{
    socket_path_close(&address->path);
    free(address->endpoint);
}

const char *address_for_socket(const struct address *address)
{
    return address->ipc[0] ? address->ipc : address->endpoint;
}
