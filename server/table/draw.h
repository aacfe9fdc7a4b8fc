/* Drawing: from a request, in any order, to the steps that it picks. */
#ifndef SERVER_TABLE_DRAW_H
#define SERVER_TABLE_DRAW_H

#include "server/table/table.h"

/* Fills `draws` with the request's count, all or none. Call under the table's lock. REPLAYD_TIMEOUT
 * means not yet. */
replayd_status table_draw(struct table *table, uint64_t session, const struct draw_request *request,
                          struct draw *draws, replayd_error *error);

/* Lists up to `most` whole episodes, from the one at or after `position` in the stream with that
 * `ordinal` or the next. */
void table_list_episodes(const struct table *table, uint64_t ordinal, uint64_t position,
                         size_t most, struct buffer *out);

#endif
