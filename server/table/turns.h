/* The orders that hand out each start once, oldest first: online and fifo.
 *
 * Each stream has a cursor for either. A fifo draw is leased to its sampler until that says it was
 * delivered, and goes back to the front of the queue if the sampler closes or dies first. All is
 * called under the table's lock. */
#ifndef SERVER_TABLE_TURNS_H
#define SERVER_TABLE_TURNS_H

#include "server/table/starts.h"

struct table;

struct turns {
    bool is_queue;          /* a fifo sampler has been here, */
    struct start_rule rule; /* most recently with this rule; zeros if not since the start */
    double unblocked_at;    /* when writers were last seen to have room */
    bool frees_tails;       /* of writers that have gone without closing */
    struct buffer leases;   /* of struct lease, oldest first */
    struct buffer candidates;
};

void turns_free(struct turns *turns);

/* Draws as many as are new, up to the request's count, and returns how many. */
uint32_t turns_draw_online(struct table *table, const struct start_rule *rule,
                           const struct draw_request *request, struct draw *draws);

/* The same, but it leases them only if they make up the count: learners that each held part of a
 * batch could otherwise fill the table and wait for ever. */
uint32_t turns_draw_fifo(struct table *table, const struct start_rule *rule, uint64_t session,
                         const struct draw_request *request, struct draw *draws);

void turns_settle(struct turns *turns, const struct settlement *settlement);
void turns_end_session(struct turns *turns, uint64_t session);

/* Evicts what a queue has no more use for. Committing thread only. */
void turns_free_consumed(struct table *table);

/* The same, to be called several times a second, at time `now`. */
void turns_tend(struct table *table, double now);

#endif
