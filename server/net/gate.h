/* Decides which tcp clients get in. CURVE alone only encrypts: without this, ZeroMQ admits any key.
 * It is shown each client's key, on the network thread. */
#ifndef SERVER_NET_GATE_H
#define SERVER_NET_GATE_H

#include "base/key_file.h"

struct gate {
    struct key_file keys;
    double quiet_until; /* so that a stranger cannot flood the log */
};

/* `address` is the client's, for the log. */
bool gate_admits(struct gate *gate, const struct key *key, const char *address);

#endif
