/* Counts the writers, or the samplers, that a table holds back. They keep no request open, but ask
 * again many times a second, so each is told apart by its id. */
#ifndef SERVER_TABLE_WAITERS_H
#define SERVER_TABLE_WAITERS_H

#include "base/map.h"

struct waiters {
    struct map seen; /* in this period */
    size_t count;    /* in the last */
};

static inline void waiters_note(struct waiters *waiters, uint64_t id)
{
    if (!map_find(&waiters->seen, id))
        map_add(&waiters->seen, id, waiters); /* with no memory, it goes uncounted */
}

static inline void waiters_end_period(struct waiters *waiters)
{
    waiters->count = waiters->seen.count;
    map_free(&waiters->seen);
}

#endif
