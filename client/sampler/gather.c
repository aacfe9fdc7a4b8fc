#include "client/sampler/gather.h"

#include <stdlib.h>

enum { STRETCH_BYTES = 24 };

replayd_status gatherer_init(struct gatherer *gatherer, replayd_table *table,
                             const struct layout *layout, replayd_error *error)
{
    *gatherer = (struct gatherer){table, layout, calloc(layout->draws, sizeof *gatherer->draws),
                                  decoder_create(table, layout)};
    return gatherer->draws && gatherer->decoder ? REPLAYD_OK : FAIL_NO_MEMORY(error);
}

void gatherer_free(struct gatherer *gatherer)
{
    free(gatherer->draws);
    decoder_free(gatherer->decoder);
    buffer_free(&gatherer->parts);
}

/* For as many draws as a request can name without needing a reservation. */
static replayd_status ask(const struct gatherer *gatherer, struct call **call, replayd_error *error)
{
    struct buffer request = table_request(gatherer->table);
    buffer_reserve(&request, WIRE_FREE_BYTES);
    put_u8(&request, gatherer->verifies);
    wanted_put(&request, gatherer->table->schema, &gatherer->layout->wanted);
    put_u32(&request, gatherer->offset);
    for (size_t i = gatherer->next;
         i < gatherer->layout->draws && request.size + STRETCH_BYTES <= WIRE_FREE_BYTES; i++)
        stretch_put(&request, &gatherer->draws[i].stretch);
    return call_start(gatherer->table->client->connection, WIRE_READ, request, NULL, call, error);
}

/* Lists a reply's slices, checking that they carry on exactly where we stand, and moves past them.
 */
static replayd_status take_parts(struct gatherer *gatherer, struct span body, replayd_error *error)
{
    buffer_clear(&gatherer->parts);
    do {
        struct part part = {wire_slice_take(&body), gatherer->next};
        if (body.failed || gatherer->next == gatherer->layout->draws)
            return client_malformed_reply(error);
        const struct stretch *stretch = &gatherer->draws[gatherer->next].stretch;
        struct slice *slice = &part.wire.slice;
        uint64_t done = gatherer->offset + part.wire.flags.size,
                 total = (uint64_t)stretch->before + stretch->rows;
        if (slice->first + slice->rows.from !=
                stretch->start - stretch->before + gatherer->offset ||
            done > total)
            return client_malformed_reply(error);
        slice->stream = stretch->stream;
        slice->start = stretch->start;
        part.steps = gatherer->draws[gatherer->next].steps;
        put_bytes(&gatherer->parts, &part, sizeof part);
        gatherer->next += done == total;
        gatherer->offset = done == total ? 0 : (uint32_t)done;
    } while (body.size > 0);
    return gatherer->parts.failed ? FAIL_NO_MEMORY(error) : REPLAYD_OK;
}

static replayd_status read_from(struct gatherer *gatherer, size_t first, uint8_t *batch,
                                struct wait *wait, replayd_error *error)
{
    gatherer->next = first;
    gatherer->offset = 0;
    struct call *call = NULL;
    replayd_status status = ask(gatherer, &call, error);
    while (call && status == REPLAYD_OK) {
        struct call *next = NULL;
        struct span body;
        status = call_wait(call, wait, error);
        if (status == REPLAYD_OK)
            status = call_result(call, &body, error);
        if (status == REPLAYD_OK)
            status = take_parts(gatherer, body, error);
        if (status == REPLAYD_OK && gatherer->next < gatherer->layout->draws)
            status = ask(gatherer, &next, error);
        if (status == REPLAYD_OK)
            status = decoder_run(gatherer->decoder, (const struct part *)gatherer->parts.data,
                                 gatherer->parts.size / sizeof(struct part), batch, error);
        if (status == REPLAYD_OK && next)
            status = wait_renew(wait, error);
        call_free(call);
        call = next;
    }
    call_free(call);
    return status;
}

replayd_status gather(struct gatherer *gatherer, size_t first, uint8_t *batch, struct wait *wait,
                      replayd_error *error)
{
    gatherer->verifies = false;
    replayd_status status = read_from(gatherer, first, batch, wait, error);
    gatherer->verifies = status == REPLAYD_CORRUPT;
    return gatherer->verifies ? read_from(gatherer, first, batch, wait, error) : status;
}
