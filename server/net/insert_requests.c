/* Inserts, and the end of the session that made them. */
#include "server/net/request.h"
#include "server/store/pressure.h"

static replayd_status prepare_insert(struct request *request, struct commit *commit)
{
    if (!request->table->schema)
        return FAIL(&request->error, REPLAYD_INVALID, "table \"%s\" has no fields yet",
                    request->table->name);
    request->needs_commit = true;
    return commit_stage(commit, request->table, request->body, request->header.session,
                        &request->error);
}

static void finish_insert(struct request *request, struct catalog *catalog)
{
    put_u8(&request->reply, pressure_on_journal(catalog) ? WIRE_CLOSE_CHUNKS : 0);
}

const struct handler handler_insert = {WIRE_INSERT, .names_table = true, .prepare = prepare_insert,
                                       .finish = finish_insert};

/* After the commit, so that it follows the session's last insert. */
static void finish_disown(struct request *request, struct catalog *catalog)
{
    for (uint32_t id = 0; id < catalog->count; id++) {
        struct table *table = catalog->tables[id];
        pthread_mutex_lock(&table->lock);
        table_disown(table, request->header.session);
        pthread_mutex_unlock(&table->lock);
    }
}

const struct handler handler_disown = {.finish = finish_disown};
