/* Asking for room before an append, on a table with a ratio or one that does not evict. */
#include <math.h>

#include "client/writer/writer.h"

static struct buffer admission_request(const replayd_writer *writer, const struct outlet *outlet,
                                       uint64_t least, uint64_t most)
{
    struct buffer request = table_request(writer->table, outlet->shard);
    admission_put(&request, &(struct admission){outlet->id, outlet->appended_steps, least, most,
                                                writer->options.paced});
    return request;
}

/* Samplers may be waiting for the very steps that are unflushed. And a new session takes a stream
 * that sends nothing for abandoned. */
static void flush_while_held(replayd_writer *writer, struct outlet *outlet)
{
    uint64_t session = connection_session(outlet_connection(writer, outlet));
    pthread_mutex_lock(&writer->lock);
    writer->flush.claims |= session != outlet->session;
    outlet->session = session;
    if (writer->flush.needed || writer->flush.claims)
        writer_flush_by(writer, 0);
    pthread_mutex_unlock(&writer->lock);
}

/* Asks until the server says yes or no, or is down and can be done without, which gives no room. */
static replayd_status ask(replayd_writer *writer, struct outlet *outlet, struct buffer request,
                          struct wait *wait, uint64_t *limit, replayd_error *error)
{
    struct connection *connection = outlet_connection(writer, outlet);
    enum quorum quorum = writer->may_move ? THOSE_THAT_ARE_UP : EVERY_SHARD;
    struct call *call;
    struct span body = {0};
    replayd_error cause = {"the server has not answered"};
    replayd_status status = call_start(connection, WIRE_ADMIT, request, NO_NOTICE, &call, error);
    while (status == REPLAYD_OK) {
        /* Even with no time left, the server gets a moment to answer. */
        struct wait answer = wait_begin(wait->interrupter, fmax(wait->deadline - clock_now(), 1));
        answer.next_check = wait->next_check;
        status = client_await(writer->table->client, outlet->shard, call, quorum, &answer, error);
        if (status != REPLAYD_OK)
            break;
        status = call_is_done(call) ? call_result(call, &body, &cause) : REPLAYD_UNAVAILABLE;
        if (status == REPLAYD_UNAVAILABLE && writer->may_move) {
            task_schedule(&writer->courier, 0); /* which moves the streams */
            if ((status = wait_pause(wait, error)) == REPLAYD_TIMEOUT)
                connection_explain_timeout(connection, cause.message, error);
            break;
        }
        if (status != REPLAYD_TIMEOUT) {
            status = status ? FAIL(error, status, "%s", cause.message) : REPLAYD_OK;
            break;
        }
        flush_while_held(writer, outlet);
        if ((status = wait_pause(wait, error)) == REPLAYD_TIMEOUT)
            connection_explain_timeout(connection, cause.message, error);
        else if (status == REPLAYD_OK)
            call_repeat(call);
    }
    *limit = take_u64(&body);
    call_free(call);
    return status;
}

replayd_status writer_admit(replayd_writer *writer, struct outlet *outlet, uint64_t least,
                            uint64_t most, struct wait *wait, replayd_error *error)
{
    outlet->asking = true;
    struct buffer request = admission_request(writer, outlet, least, most);
    outlet->admitted_steps = outlet->appended_steps; /* the server takes back the rest */
    uint64_t id = outlet->id, limit;
    pthread_mutex_unlock(&writer->lock);
    replayd_status status = ask(writer, outlet, request, wait, &limit, error);
    pthread_mutex_lock(&writer->lock);
    outlet->asking = false;
    outlet->may_hold_grant = status != REPLAYD_OK; /* the answer may have been on its way */
    if (status == REPLAYD_OK && outlet->id == id)
        outlet->admitted_steps = limit;
    pthread_cond_broadcast(&writer->progress);
    return status;
}

void writer_return_grant(replayd_writer *writer, struct outlet *outlet)
{
    if (outlet->may_hold_grant || (outlet->admitted_steps != ADMITS_ALL &&
                                   outlet->admitted_steps > outlet->confirmed_steps)) {
        outlet->appended_steps = outlet->confirmed_steps;
        posts_send_notice(&writer->table->shards[outlet->shard].posts, WIRE_ADMIT,
                          admission_request(writer, outlet, 0, 0));
    }
}
