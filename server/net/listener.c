#include "server/net/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

struct tcp_address {
    char host[128];
    const char *port;
};

static bool parse_tcp(const char *endpoint, struct tcp_address *address)
{
    const char *host = endpoint_after(endpoint, TCP_PREFIX);
    const char *colon = host ? strrchr(host, ':') : NULL;
    if (!colon || colon == host || (size_t)(colon - host) >= sizeof address->host)
        return false;
    snprintf(address->host, sizeof address->host, "%.*s", (int)(colon - host), host);
    if (strcmp(address->host, "localhost") == 0) /* ZeroMQ binds no host names */
        snprintf(address->host, sizeof address->host, "127.0.0.1");
    address->port = colon + 1;
    size_t digits = strspn(address->port, "0123456789");
    return strcmp(address->port, "*") == 0 ||
           (digits > 0 && !address->port[digits] && strtoul(address->port, NULL, 10) <= UINT16_MAX);
}

static bool is_loopback(const char *host)
{
    struct in_addr address;
    return strcmp(host, "[::1]") == 0 || (inet_pton(AF_INET, host, &address) == 1 &&
                                          ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

replayd_status listener_check(const char *endpoint, bool may_be_remote, replayd_error *error)
{
    const char *path = endpoint_after(endpoint, IPC_PREFIX);
    if (path && path[0])
        return REPLAYD_OK;
    struct tcp_address address;
    if (!parse_tcp(endpoint, &address))
        return FAIL(error, REPLAYD_INVALID,
                    "--listen takes ipc://PATH or tcp://HOST:PORT, not \"%s\"", endpoint);
    if (!may_be_remote && !is_loopback(address.host))
        return FAIL(
            error, REPLAYD_INVALID,
            "%s would let anyone who can reach this machine read and clear its tables; "
            "listen on 127.0.0.1, pass a --key-file from `replayctl keygen`, or pass --insecure",
            endpoint);
    return REPLAYD_OK;
}

static replayd_status clear_path(const struct socket_path *path, replayd_error *error)
{
    struct stat status;
    if (lstat(path->address.sun_path, &status) != 0)
        return REPLAYD_OK;
    if (!S_ISSOCK(status.st_mode))
        return FAIL(error, REPLAYD_EXISTS, "a file that is no socket is there");
    int cause = socket_path_probe(path);
    if (cause == 0)
        return FAIL(error, REPLAYD_EXISTS, "another program is listening there");
    if (cause != ECONNREFUSED || unlink(path->address.sun_path) != 0)
        return FAIL(error, REPLAYD_SYSTEM, "%s", strerror(cause != ECONNREFUSED ? cause : errno));
    return REPLAYD_OK;
}

/* ZeroMQ's own bind would delete whatever is at the path, and leave the socket open to others. */
static replayd_status open_ipc(struct listener *listener, struct router *router, const char *path,
                               replayd_error *error)
{
    listener->endpoint = endpoint_for_path(path, NULL);
    if (!listener->endpoint)
        return FAIL(error, REPLAYD_SYSTEM, "%s", strerror(errno));
    replayd_status status =
        socket_path_open(&listener->path, endpoint_after(listener->endpoint, IPC_PREFIX), error);
    if (status == REPLAYD_OK)
        status = clear_path(&listener->path, error);
    if (status != REPLAYD_OK)
        return status;
    const struct sockaddr_un *address = &listener->path.address;
    int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    listener->owns_path = descriptor >= 0 && fchmod(descriptor, 0600) == 0 &&
                          bind(descriptor, (const struct sockaddr *)address, sizeof *address) == 0;
    char name[sizeof IPC_PREFIX + sizeof address->sun_path], bound[256];
    snprintf(name, sizeof name, IPC_PREFIX "%s", address->sun_path);
    status = listener->owns_path && listen(descriptor, SOMAXCONN) == 0
                 ? router_bind(router, name, descriptor, bound, error)
                 : FAIL(error, REPLAYD_SYSTEM, "%s", strerror(errno));
    if (status != REPLAYD_OK && descriptor >= 0)
        close(descriptor);
    return status;
}

static replayd_status open_tcp(struct listener *listener, struct router *router,
                               const char *endpoint, replayd_error *error)
{
    struct tcp_address address;
    INVARIANT(parse_tcp(endpoint, &address));
    char name[256], bound[256];
    snprintf(name, sizeof name, TCP_PREFIX "%s:%s", address.host, address.port);
    replayd_status status = router_bind(router, name, -1, bound, error);
    if (status == REPLAYD_OK && !(listener->endpoint = strdup(bound)))
        return FAIL_NO_MEMORY(error);
    return status;
}

replayd_status listener_open(struct listener *listener, struct router *router, const char *endpoint,
                             replayd_error *error)
{
    *listener = (struct listener){.path.folder = -1};
    const char *path = endpoint_after(endpoint, IPC_PREFIX);
    replayd_status status = path ? open_ipc(listener, router, path, error)
                                 : open_tcp(listener, router, endpoint, error);
    if (status == REPLAYD_OK)
        return REPLAYD_OK;
    listener_close(listener);
    return FAIL(error, status, "cannot listen on %s: %s", endpoint, error->message);
}

void listener_close(struct listener *listener)
{
    if (listener->owns_path)
        unlink(listener->path.address.sun_path);
    socket_path_close(&listener->path);
    free(listener->endpoint);
    *listener = (struct listener){.path.folder = -1};
}
