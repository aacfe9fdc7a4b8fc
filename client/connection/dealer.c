#include "client/connection/dealer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

#include "proto/wire.h"

#define MONITOR_ADDRESS "inproc://handshakes"

struct dealer {
    void *context, *socket;
    void *monitor; /* of a tcp socket's handshakes, since ZeroMQ fails those without a word */
    bool has_keys, has_been_admitted;
    unsigned hang_ups;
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

replayd_status replayd_keygen(const char *dir, replayd_error *error)
{
    struct key_pair pairs[2];
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (zmq_curve_keypair(pairs[i].public.text, pairs[i].secret.text) != 0)
            return FAIL(error, REPLAYD_SYSTEM, "this libzmq was built without CURVE");
    return dir ? key_files_write(dir, pairs, error)
               : FAIL(error, REPLAYD_INVALID, "the folder is NULL");
}

static bool set_key(struct dealer *dealer, int option, const struct key *key)
{
    return zmq_setsockopt(dealer->socket, option, key->text, sizeof key->text) == 0;
}

static bool prepare_handshakes(struct dealer *dealer, const struct address *address)
{
    struct key public;
    dealer->has_keys = address->secret.text[0];
    if (dealer->has_keys && (zmq_curve_public(public.text, address->secret.text) != 0 ||
                             !set_key(dealer, ZMQ_CURVE_SERVERKEY, &address->server_key) ||
                             !set_key(dealer, ZMQ_CURVE_PUBLICKEY, &public) ||
                             !set_key(dealer, ZMQ_CURVE_SECRETKEY, &address->secret)))
        return false;
    int events = ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                 ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
    return zmq_socket_monitor(dealer->socket, MONITOR_ADDRESS, events) == 0 &&
           (dealer->monitor = zmq_socket(dealer->context, ZMQ_PAIR)) &&
           zmq_connect(dealer->monitor, MONITOR_ADDRESS) == 0;
}

replayd_status dealer_open(const struct address *address, struct dealer **out, replayd_error *error)
{
    const char *endpoint = address_for_socket(address);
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
    set_option(dealer, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    int64_t most = 2 * STEP_MAX_BYTES;
    zmq_setsockopt(dealer->socket, ZMQ_MAXMSGSIZE, &most, sizeof most);
    if ((!address->ipc[0] && !prepare_handshakes(dealer, address)) ||
        zmq_connect(dealer->socket, endpoint) != 0) {
        error_format(error, "cannot connect to \"%s\": %s", endpoint, zmq_strerror(errno));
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
    if (dealer->monitor) {
        zmq_socket_monitor(dealer->socket, NULL,
                           0); /* or an event could block the socket's thread */
        zmq_close(dealer->monitor);
    }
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
        {.socket = dealer->monitor, .events = ZMQ_POLLIN},
    };
    zmq_poll(items, dealer->monitor ? 3 : 2, seconds > 0 ? (long)(seconds * 1000) + 1 : 0);
}

static const char *explain_handshake(struct dealer *dealer, uint16_t event)
{
    dealer->has_been_admitted |= event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
    if (event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH)
        return "does not admit this client's key; use the client.key that goes with its server.key";
    if (event == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL)
        return dealer->has_keys
                   ? "uses no keys, and this client has a key file; start it with --key-file"
                   : "asks for a key; give its client.key as key_file or in $REPLAYD_KEY_FILE";
    /* A server hangs up on what was encrypted for another. So does one that is being killed. */
    if (dealer->has_keys && !dealer->has_been_admitted && ++dealer->hang_ups >= 3)
        return "hangs up on this client's key, so it has other keys or none; use the client.key "
               "that goes with its server.key";
    return NULL;
}

const char *dealer_refusal(struct dealer *dealer)
{
    const char *refusal = NULL;
    /* An event is a frame that starts with its number, then a frame with the address. */
    for (uint16_t event;
         dealer->monitor && zmq_recv(dealer->monitor, &event, sizeof event, ZMQ_DONTWAIT) >= 0;) {
        refusal = explain_handshake(dealer, event);
        while (zmq_recv(dealer->monitor, &event, 0, ZMQ_DONTWAIT) < 0 && errno == EINTR)
            continue;
    }
    return refusal;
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
