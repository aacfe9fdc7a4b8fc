/* Start-up: from the store's records to the tables' indexes.
 *
 * The store may hold more than the index will: retried chunks, superseded pieces and evicted rows
 * that no commit has deleted yet. Offering all of it to the tables sorts that out by the same rules
 * as when it was inserted, and leaves the rest as garbage. */
#ifndef SERVER_STORE_RECOVER_H
#define SERVER_STORE_RECOVER_H

#include "server/store/catalog.h"

replayd_status recover(struct catalog *catalog, replayd_error *error);

#endif
