/* What happens when the disk budget or the index's share of RAM runs out before any capacity does:
 * the largest table that evicts gives up its oldest steps. Committing thread only. */
#ifndef SERVER_STORE_PRESSURE_H
#define SERVER_STORE_PRESSURE_H

#include "server/store/catalog.h"

/* Refuses budgets under which the first insert would evict much of what is stored: a mistyped flag
 * must not cost a run its data. */
replayd_status pressure_check_budgets(const struct catalog *catalog, replayd_error *error);

/* The most that all tables' steps may take in the store. Any thread may call. */
uint64_t pressure_stored_limit(const struct catalog *catalog);

/* Refuses an insert while a limit is passed and nothing can be evicted. */
replayd_status pressure_check_insert(const struct catalog *catalog, struct table *table,
                                     replayd_error *error);

/* Eviction cannot free a stream that has a writer, so their number needs a limit of its own. */
replayd_status pressure_check_new_stream(const struct catalog *catalog, replayd_error *error);

/* Whether the journal has grown so large that writers should close their chunks early. */
bool pressure_on_journal(const struct catalog *catalog);

/* Evicts until the limits hold, with a warning the first time for each table. */
void pressure_relieve(struct catalog *catalog);

#endif
