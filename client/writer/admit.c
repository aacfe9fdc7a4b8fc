/* Asking for room before an append, on a table with a ratio or one that does not evict. */
#include <math.h>

#include "client/writer/writer.h"

static struct buffer admission_request(const replayd_writer *writer, uint64_t least, uint64_t most)
{
    struct buffer request = table_request(writer->table);
    admission_put(&request, &(struct admission){writer->id, writer->appended_steps, least, most,
                                                writer->options.paced});
    return request;
}

/* Samplers may be waiting for the very steps that are unflushed. And a new session takes a stream
 * that sends nothing for abandoned. */
static void flush_while_held(replayd_writer *writer)
{
    uint64_t session = connection_session(writer->table->client->connection);
    pthread_mutex_lock(&writer->lock);
    writer->flush.claims |= session != writer->session;
    writer->session = session;
    if (writer->flush.needed || writer->flush.claims)
        writer_flush_by(writer, 0);
    pthread_mutex_unlock(&writer->lock);
}

/* Asks until the server says yes or no. */
static replayd_status ask(replayd_writer *writer, struct buffer request, struct wait *wait,
                          uint64_t *limit, replayd_error *error)
{
    struct connection *connection = writer->table->client->connection;
    struct call *call;
    struct span body = {0};
    replayd_error cause = {"the server has not answered"};
    replayd_status status = call_start(connection, WIRE_ADMIT, request, NULL, &call, error);
    while (status == REPLAYD_OK) {
        /* Even with no time left, the server gets a moment to answer. */
        struct wait answer = wait_begin(wait->interrupter, fmax(wait->deadline - clock_now(), 1));
        answer.next_check = wait->next_check;
        if ((status = call_wait(call, &answer, error)) != REPLAYD_OK)
            break;
        status = call_result(call, &body, &cause);
        if (status != REPLAYD_TIMEOUT) {
            status = status ? FAIL(error, status, "%s", cause.message) : REPLAYD_OK;
            break;
        }
        flush_while_held(writer);
        if ((status = wait_pause(wait, error)) == REPLAYD_TIMEOUT)
            connection_explain_timeout(connection, cause.message, error);
        else if (status == REPLAYD_OK)
            call_repeat(call);
    }
    *limit = take_u64(&body);
    call_free(call);
    return status;
}

replayd_status writer_admit(replayd_writer *writer, uint64_t least, uint64_t most,
                            struct wait *wait, replayd_error *error)
{
    writer->asking = true;
    struct buffer request = admission_request(writer, least, most);
    writer->admitted_steps = writer->appended_steps; /* the server takes back the rest */
    pthread_mutex_unlock(&writer->lock);
    uint64_t limit;
    replayd_status status = ask(writer, request, wait, &limit, error);
    pthread_mutex_lock(&writer->lock);
    writer->asking = false;
    writer->may_hold_grant = status != REPLAYD_OK; /* the answer may have been on its way */
    if (status == REPLAYD_OK)
        writer->admitted_steps = limit;
    pthread_cond_broadcast(&writer->progress);
    return status;
}

void writer_return_grant(replayd_writer *writer)
{
    if (writer->may_hold_grant || (writer->admitted_steps != ADMITS_ALL &&
                                   writer->admitted_steps > writer->confirmed_steps)) {
        writer->appended_steps = writer->confirmed_steps;
        posts_send_notice(&writer->table->posts, WIRE_ADMIT, admission_request(writer, 0, 0));
    }
}
