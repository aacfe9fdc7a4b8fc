/* Sampling. The server keeps nothing between requests: each says where its client has got to. */
#include "server/net/request.h"

static bool names_a_field(const struct field_set *fields, const struct table *table)
{
    size_t count = table->schema_is_saved ? table->schema->count : 0;
    for (size_t i = 0; i < count; i++)
        if (field_set_has(fields, i))
            return true;
    return false;
}

static replayd_status read_sample(struct request *request, struct reader *reader,
                                  struct catalog *catalog)
{
    struct wire_sample sample = wire_sample_take(&request->body);
    request->body.failed |= !names_a_field(&sample.fields, request->table);
    replayd_status status = request_check_body(request);
    if (status != REPLAYD_OK)
        return status;
    return read_windows(reader, catalog, request->table, &sample, &request->reply, &request->error);
}

const struct handler handler_sample = {WIRE_SAMPLE, .names_table = true, .sends_blocks = true,
                                       .read = read_sample};
