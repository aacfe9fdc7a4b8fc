/* Calls that no one waits for: updates, and notices from writers and samplers. They reach the
 * server in their order, and a failure is kept for a later call to report. */
#ifndef CLIENT_POSTS_H
#define CLIENT_POSTS_H

#include "base/deque.h"
#include "client/client.h"

struct posts {
    replayd_client *client;
    pthread_mutex_t lock;
    struct deque pending; /* of struct post */
    uint64_t bytes, updates;
    uint64_t lingered;      /* posts that have had their time */
    uint64_t unflushed_run; /* of the server that has updates which no flush covers; or 0 */
    bool may_have_lost;
    replayd_status failure;
    replayd_error error;
};

void posts_init(struct posts *posts, replayd_client *client);

/* Gives what is pending time to arrive: updates the client's timeout, notices a moment. */
void posts_linger(struct posts *posts);

/* The same, and then drops the rest. */
void posts_close(struct posts *posts);

/* Waits while too many are pending. Takes `request`, whatever the result. */
replayd_status posts_send_update(struct posts *posts, enum wire_kind kind, struct buffer request,
                                 replayd_error *error);

/* Never waits. The server makes up for a lost notice when the session ends. */
void posts_send_notice(struct posts *posts, enum wire_kind kind, struct buffer request);

/* Waits for those that have been sent so far. */
replayd_status posts_drain(struct posts *posts, replayd_error *error);

#endif
