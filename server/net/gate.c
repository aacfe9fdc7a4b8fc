#include "server/net/gate.h"

#include <string.h>

#include "base/thread.h"
#include "server/log.h"

#define QUIET_SECONDS 10

bool gate_admits(struct gate *gate, const struct key *key, const char *address)
{
    for (size_t i = 0; i < gate->keys.peer_count; i++)
        if (strcmp(gate->keys.peers[i].text, key->text) == 0)
            return true;
    if (clock_now() >= gate->quiet_until) {
        log_warning("turned away a client at %s, as the key file has no line \"client-public %s\"",
                    address, key->text);
        gate->quiet_until = clock_now() + QUIET_SECONDS;
    }
    return false;
}
