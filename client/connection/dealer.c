#include "client/connection/dealer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

#include "proto/wire.h"

struct dealer {
    void *context, *socket;
};

struct reply {
    zmq_msg_t message;
};

static void set_option(struct dealer *dealer, int option, int value)
{
    INVARIANT(zmq_setsockopt(dealer->socket, option, &value, sizeof value) == 0);
}

/* ZeroMQ allocates each reply, and glibc would give that memory back to the kernel each time, only
 * to fault it in again. It keeps twice the largest block that has ever been freed, so show it one.
 */
static void keep_reply_memory(void)
{
    void *volatile block = malloc(8 * MB);
    free(block);
}

replayd_status dealer_open(const char *address, struct dealer **out, replayd_error *error)
{
    keep_reply_memory();
    struct dealer *dealer = calloc(1, sizeof *dealer);
    if (!dealer || !(dealer->context = zmq_ctx_new()) ||
        !(dealer->socket = zmq_socket(dealer->context, ZMQ_DEALER))) {
        error_format(error, "cannot make a socket: %s", zmq_strerror(errno));
        dealer_close(dealer);
        return REPLAYD_SYSTEM;
    }
    /* Or what was queued for one server would be delivered to whichever binds next. */
    set_option(dealer, ZMQ_IMMEDIATE, 1);
    set_option(dealer, ZMQ_PROBE_ROUTER, 1);
    set_option(dealer, ZMQ_LINGER, 50);
    set_option(dealer, ZMQ_RECONNECT_IVL, 10);
    set_option(dealer, ZMQ_RECONNECT_IVL_MAX, 200);
    set_option(dealer, ZMQ_IPV6, strchr(address, '[') != NULL);
    int64_t most = 2 * STEP_MAX_BYTES;
    zmq_setsockopt(dealer->socket, ZMQ_MAXMSGSIZE, &most, sizeof most);
    if (zmq_connect(dealer->socket, address) != 0) {
        error_format(error, "cannot connect to \"%s\": %s", address, zmq_strerror(errno));
        dealer_close(dealer);
        return REPLAYD_INVALID;
    }
    *out = dealer;
    return REPLAYD_OK;
}

void dealer_close(struct dealer *dealer)
{
    if (!dealer)
        return;
    if (dealer->socket)
        zmq_close(dealer->socket);
    while (dealer->context && zmq_ctx_term(dealer->context) != 0 && errno == EINTR)
        continue;
    free(dealer);
}

void dealer_wait(struct dealer *dealer, int descriptor, double seconds)
{
    zmq_pollitem_t items[] = {
        {.socket = dealer->socket, .events = ZMQ_POLLIN},
        {.fd = descriptor, .events = ZMQ_POLLIN},
    };
    zmq_poll(items, COUNT_OF(items), seconds > 0 ? (long)(seconds * 1000) + 1 : 0);
}

bool dealer_send(struct dealer *dealer, struct span bytes)
{
    return zmq_send(dealer->socket, bytes.data, bytes.size, ZMQ_DONTWAIT) >= 0;
}

struct reply *dealer_receive(struct dealer *dealer)
{
    struct reply *reply = malloc(sizeof *reply);
    if (!reply)
        return NULL;
    zmq_msg_init(&reply->message);
    if (zmq_msg_recv(&reply->message, dealer->socket, ZMQ_DONTWAIT) >= 0)
        return reply;
    reply_free(reply);
    return NULL;
}

struct span reply_span(struct reply *reply)
{
    return span_of(zmq_msg_data(&reply->message), zmq_msg_size(&reply->message));
}

void reply_free(struct reply *reply)
{
    if (reply)
        zmq_msg_close(&reply->message);
    free(reply);
}
