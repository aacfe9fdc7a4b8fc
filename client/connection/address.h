/* Where the server is. */
#ifndef CLIENT_CONNECTION_ADDRESS_H
#define CLIENT_CONNECTION_ADDRESS_H

#include "base/key_file.h"
#include "base/socket_path.h"
#include "client/wait.h"

struct address {
    char *endpoint;          /* for people and other processes */
    struct socket_path path; /* of an ipc endpoint */
    char ipc[sizeof IPC_PREFIX + sizeof(struct sockaddr_un)];
    struct key secret, server_key; /* empty unless the endpoint is tcp and there is a key file */
};

/* `endpoint`, or with neither that nor `dir` the environment's; maybe NULL. It may be a list. */
const char *address_choose_endpoint(const char *endpoint, const char *dir);

/* Takes the first of `endpoint`, `dir`, the environment's folder and the default that is given. For
 * ipc, and unless `wait` is NULL, waits until something listens there. Call address_close whatever
 * the result. */
replayd_status address_open(struct address *address, const char *endpoint, const char *dir,
                            const char *key_file, struct wait *wait, replayd_error *error);
void address_close(struct address *address);

/* The form that ZeroMQ can connect to. */
const char *address_for_socket(const struct address *address);

#endif
