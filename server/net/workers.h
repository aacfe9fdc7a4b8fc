/* The threads that wait for the disk, so that the network thread never does: several readers, so
 * that one cold read holds up no other, and the one committer that LMDB allows. */
#ifndef SERVER_NET_WORKERS_H
#define SERVER_NET_WORKERS_H

#include "server/net/queue.h"

enum { WORKERS_MAX_THREADS = 33 };

struct workers {
    struct catalog *catalog;
    struct queue reads, writes;
    struct queue *done;
    pthread_t threads[WORKERS_MAX_THREADS];
    size_t thread_count;
    _Atomic bool broken; /* a commit has failed for good; the cause has been logged */
};

/* Served requests go to `done`. Call workers_stop whatever the result. */
replayd_status workers_start(struct workers *workers, struct catalog *catalog, struct queue *done,
                             replayd_error *error);

void workers_submit(struct workers *workers, struct request *request);

/* Serves what has been submitted, stores what is unsaved, and joins the threads. */
void workers_stop(struct workers *workers);

#endif
