/* Drawing steps, reading them, and saying what became of them. */
#include <stdlib.h>

#include "server/net/request.h"
#include "server/table/draw.h"

static replayd_status read_draw(struct request *request, struct reader *reader,
                                struct catalog *catalog)
{
    (void)reader, (void)catalog;
    struct table *table = request->table;
    struct draw_request asked = draw_request_take(&request->body);
    replayd_status status = request_check_body(request);
    if (status != REPLAYD_OK)
        return status;
    size_t count = asked.checks_only ? 0 : asked.count;
    struct draw *draws = malloc(max_u64(count, 1) * sizeof *draws);
    if (!draws)
        return FAIL_NO_MEMORY(&request->error);
    pthread_mutex_lock(&table->lock);
    status = table_draw(table, request->header.session, &asked, draws, &request->error);
    if (status == REPLAYD_TIMEOUT)
        waiters_note(&table->waiting_samplers, asked.sampler);
    const double *settings = table->settings.of;
    put_u8(&request->reply, (uint8_t)((settings[REWARD_TIMING] == REPLAYD_REWARD_WITH_OBSERVATION
                                           ? DRAW_REWARD_COMES_LATER
                                           : 0) |
                                      (isfinite(settings[SAMPLES_PER_INSERT]) ? DRAW_CHARGED : 0)));
    pthread_mutex_unlock(&table->lock);
    for (size_t i = 0; i < count && status == REPLAYD_OK; i++)
        draw_put(&request->reply, &draws[i]);
    free(draws);
    return status;
}

const struct handler handler_draw = {WIRE_DRAW, .names_table = true, .leaves_state = true,
                                     .read = read_draw};

static replayd_status read_stretches(struct request *request, struct reader *reader,
                                     struct catalog *catalog)
{
    replayd_status status = request_check_schema(request);
    if (status != REPLAYD_OK)
        return status;
    struct read_request asked;
    asked.verify = take_bool(&request->body);
    wanted_take(&request->body, request->table->schema, &asked.wanted);
    asked.offset = take_u32(&request->body);
    asked.stretches = take_span(&request->body, max_u64(request->body.size, 1));
    status = request_check_body(request);
    if (status != REPLAYD_OK)
        return status;
    return read_slices(reader, catalog, request->table, &asked, &request->reply, &request->error);
}

const struct handler handler_read = {WIRE_READ, .names_table = true, .sends_blocks = true,
                                     .read = read_stretches};

/* On the committer, since it evicts. */
static replayd_status prepare_settle(struct request *request, struct commit *commit)
{
    (void)commit;
    struct table *table = request->table;
    struct settlement settlement = settlement_take(&request->body);
    replayd_status status = request_check_body(request);
    if (status != REPLAYD_OK)
        return status;
    pthread_mutex_lock(&table->lock);
    pacing_settle(table, request->header.session, &settlement);
    turns_settle(&table->turns, &settlement);
    turns_free_consumed(table);
    pthread_mutex_unlock(&table->lock);
    return REPLAYD_OK;
}

const struct handler handler_settle = {WIRE_SETTLE, .names_table = true, .leaves_state = true,
                                       .prepare = prepare_settle};

static replayd_status read_episodes(struct request *request, struct reader *reader,
                                    struct catalog *catalog)
{
    (void)reader, (void)catalog;
    uint64_t ordinal = take_u64(&request->body), position = take_u64(&request->body);
    uint32_t most = take_u32(&request->body);
    request->body.failed |= most > WIRE_MAX_EPISODES || position >= POSITION_LIMIT;
    replayd_status status = request_check_body(request);
    if (status != REPLAYD_OK)
        return status;
    pthread_mutex_lock(&request->table->lock);
    table_list_episodes(request->table, ordinal, position, most, &request->reply);
    pthread_mutex_unlock(&request->table->lock);
    return REPLAYD_OK;
}

const struct handler handler_episodes = {WIRE_EPISODES, .names_table = true, .read = read_episodes};
