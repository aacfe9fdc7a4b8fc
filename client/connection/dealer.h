/* The client's ZeroMQ socket. It belongs to the connection's thread, and never blocks it. */
#ifndef CLIENT_CONNECTION_DEALER_H
#define CLIENT_CONNECTION_DEALER_H

#include "base/bytes.h"
#include "base/error.h"

struct dealer;
struct reply;

/* Connects in the background, again whenever the connection is lost, and sends an empty message
 * each time, which the server answers with a welcome. */
replayd_status dealer_open(const char *address, struct dealer **out, replayd_error *error);
void dealer_close(struct dealer *dealer);

/* Waits until a message has come, `descriptor` is readable, or `seconds` have passed. */
void dealer_wait(struct dealer *dealer, int descriptor, double seconds);

/* False if there is no connection. Nothing is kept for the next one. */
bool dealer_send(struct dealer *dealer, struct span bytes);

/* NULL if no message is waiting. A reply may be read and freed on any thread. */
struct reply *dealer_receive(struct dealer *dealer);
struct span reply_span(struct reply *reply);
void reply_free(struct reply *reply);

#endif
