/* A table as its client knows it. Each writer and sampler holds a reference. */
#ifndef CLIENT_TABLE_H
#define CLIENT_TABLE_H

#include "client/posts.h"

struct replayd_table {
    atomic_size_t references;
    replayd_client *client;
    uint32_t id;
    bool prioritized;
    struct posts posts;
    char name[NAME_MAX_BYTES + 1];
    struct schema *_Atomic schema; /* the server's; NULL until it is known, and then for good */
    struct field_lists *_Atomic field_lists; /* likewise, for replayd_table_describe */
    _Atomic uint64_t waited_nanoseconds;
};

/* Drops a reference. */
void table_release(replayd_table *table);

/* A request that starts with the table's id. */
struct buffer table_request(const replayd_table *table);

/* Asks the server for the schema, which may still be none. */
replayd_status table_fetch_schema(replayd_table *table, double seconds, replayd_error *error);

/* Fetches it if need be, and fails if there is none. */
replayd_status table_require_schema(replayd_table *table, replayd_error *error);

/* Gives the table `schema`; fails if it has another by now. */
replayd_status table_offer_schema(replayd_table *table, const struct schema *schema,
                                  replayd_error *error);

#endif
