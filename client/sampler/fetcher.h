/* The threads that fill a sampler's batches: each claims a slot, draws, and gathers what it drew.
 */
#ifndef CLIENT_SAMPLER_FETCHER_H
#define CLIENT_SAMPLER_FETCHER_H

#include "client/sampler/derive.h"
#include "client/sampler/gather.h"
#include "client/sampler/ring.h"

/* What a sampler's fetchers share. */
struct source {
    replayd_table *table;
    struct ring *ring;
    struct draw_request request; /* for batch 0 */
    double gamma;
    replayd_padding padding;
    _Atomic double beta;
    /* Held from a claim until its draw. If a later batch could draw first, it might take the last
     * that a ratio or a queue allows, while the caller waits for the earlier one. */
    pthread_mutex_t turn;
    _Atomic uint64_t delivered; /* draws */
    _Atomic bool is_charged;    /* to a ratio */
};

struct fetcher {
    struct source *source;
    struct gatherer gatherer;
    bool reward_comes_later;
    pthread_t thread;
};

replayd_status fetcher_start(struct fetcher *fetcher, struct source *source, replayd_error *error);

/* After ring_stop. */
void fetcher_join(struct fetcher *fetcher);

#endif
