/* One endpoint that the server listens on. */
#ifndef SERVER_NET_LISTENER_H
#define SERVER_NET_LISTENER_H

#include "base/socket_path.h"
#include "server/net/router.h"

struct listener {
    char *endpoint; /* as a client should be given it */
    struct socket_path path;
    bool owns_path;
};

/* Refuses an endpoint that is malformed, or beyond loopback unless `may_be_remote`. Touches
 * nothing. */
replayd_status listener_check(const char *endpoint, bool may_be_remote, replayd_error *error);

/* An ipc socket is open to its owner alone, and replaces nothing but a dead socket. */
replayd_status listener_open(struct listener *listener, struct router *router, const char *endpoint,
                             replayd_error *error);
void listener_close(struct listener *listener);

#endif
