/* A bad network between real clients and a real server. It relays a unix socket, knows where
 * ZeroMQ's frames end, and mistreats some of them. */
#ifndef TESTS_FAULTS_PROXY_H
#define TESTS_FAULTS_PROXY_H

#include "tests/support/server.h"

enum mishap {
    MISHAP_BREAK,    /* the connection ends, and takes the message with it */
    MISHAP_DELAY,    /* the message comes late, and in its turn */
    MISHAP_STRAGGLE, /* the connection ends for the client; its request arrives after the retry */
    /* No real connection does these. */
    MISHAP_REPEAT,
    MISHAP_LOSE,   /* later messages pass, until the connection breaks a little later */
    MISHAP_VANISH, /* the same, but it lasts until proxy_calm */
    MISHAPS
};

struct proxy;

/* Changes `server->endpoint` to the proxy's own. */
struct proxy *proxy_start(struct test_server *server, uint64_t seed);
void proxy_stop(struct proxy *proxy);

/* From now on, one message in `one_in` meets one of `mishaps`, which has a bit for each. */
void proxy_misbehave(struct proxy *proxy, unsigned mishaps, int64_t one_in);

/* Ends that, and returns once no message is held and no connection that has lost one is open. */
void proxy_calm(struct proxy *proxy);

int64_t proxy_count(struct proxy *proxy, enum mishap mishap);

#endif
