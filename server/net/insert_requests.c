/* Placing streams, asking for room, inserting, and the end of a session that did any of that. */
#include "base/random.h"
#include "server/net/request.h"
#include "server/store/pressure.h"

/* Gives a client's new streams their turns among the shards. */
static replayd_status read_place(struct request *request, struct reader *reader,
                                 struct catalog *catalog)
{
    (void)reader, (void)catalog;
    struct table *table = request->table;
    uint32_t streams = take_u32(&request->body);
    replayd_status status = request_check_body(request);
    if (status != REPLAYD_OK)
        return status;
    pthread_mutex_lock(&table->lock);
    /* With no other start, a run that has one actor would give it the same shard every time. */
    if (table->placed_streams == 0)
        table->placed_streams = (uint32_t)random_entropy();
    put_u64(&request->reply, table->placed_streams);
    table->placed_streams += streams;
    pthread_mutex_unlock(&table->lock);
    return REPLAYD_OK;
}

const struct handler handler_place = {WIRE_PLACE, .names_table = true, .read = read_place};

/* On a reader, since an append waits for it and should not wait for a sync. */
static replayd_status read_admit(struct request *request, struct reader *reader,
                                 struct catalog *catalog)
{
    (void)reader, (void)catalog;
    struct admission admission = admission_take(&request->body);
    replayd_status status = request_check_body(request);
    if (status != REPLAYD_OK)
        return status;
    uint64_t limit;
    pthread_mutex_lock(&request->table->lock);
    status =
        pacing_admit(request->table, request->header.session, &admission, &limit, &request->error);
    if (status == REPLAYD_TIMEOUT)
        waiters_note(&request->table->waiting_writers, admission.writer);
    pthread_mutex_unlock(&request->table->lock);
    put_u64(&request->reply, limit);
    return status;
}

const struct handler handler_admit = {WIRE_ADMIT, .names_table = true, .leaves_state = true,
                                      .read = read_admit};

static replayd_status prepare_insert(struct request *request, struct commit *commit)
{
    struct sender sender = {request->header.session, take_u64(&request->body)};
    sender.steps = take_u64(&request->body);
    request->needs_commit = true;
    replayd_status status =
        request->body.failed ? request_check_body(request) : request_check_schema(request);
    if (status != REPLAYD_OK)
        return status;
    return commit_stage(commit, request->table, request->body, sender, &request->error);
}

static void finish_insert(struct request *request, struct catalog *catalog)
{
    struct table *table = request->table;
    pthread_mutex_lock(&table->lock);
    bool paced = pacing_applies(table);
    pthread_mutex_unlock(&table->lock);
    put_u8(&request->reply, (uint8_t)((pressure_on_journal(catalog) ? WIRE_CLOSE_CHUNKS : 0) |
                                      (paced ? WIRE_ASK_ADMISSION : 0)));
}

const struct handler handler_insert = {WIRE_INSERT, .names_table = true, .leaves_state = true,
                                       .prepare = prepare_insert, .finish = finish_insert};

static void finish_farewell(struct request *request, struct catalog *catalog)
{
    for (uint32_t slot = 0; slot < catalog->count; slot++) {
        struct table *table = catalog->tables[slot];
        pthread_mutex_lock(&table->lock);
        table_end_session(table, request->header.session);
        pthread_mutex_unlock(&table->lock);
    }
}

const struct handler handler_farewell = {.finish = finish_farewell};
