/* A thread that fills batches: it claims a slot, asks the server for its windows, and decodes each
 * reply while the next is on its way. */
#ifndef CLIENT_SAMPLER_FETCHER_H
#define CLIENT_SAMPLER_FETCHER_H

#include "client/sampler/decode.h"
#include "client/sampler/ring.h"

struct fetcher {
    replayd_table *table;
    struct ring *ring;
    struct wire_sample first_request; /* of batch 0 */
    struct decoder *decoder;
    struct buffer slices; /* of struct wire_slice */
    pthread_t thread;
};

/* The first three members are set. */
replayd_status fetcher_start(struct fetcher *fetcher, replayd_error *error);

/* After ring_stop. */
void fetcher_join(struct fetcher *fetcher);

#endif
