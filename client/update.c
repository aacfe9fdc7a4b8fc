/* Rewriting a table's mutable fields and its priorities. */
#include <math.h>

#include "client/ids.h"
#include "client/table.h"
#include "proto/row.h"

/* An id from another store names no step here, and the server counts it as stale. */
static struct step_id put_id(struct buffer *out, uint64_t store, const uint8_t *ids, size_t index)
{
    struct step_id id = id_load(ids + index * REPLAYD_ID_BYTES);
    if (id.store != store)
        id.position = POSITION_LIMIT;
    put_u64(out, id.stream);
    put_u64(out, id.position);
    return id;
}

struct update {
    const struct schema *schema;
    const replayd_array *values;
    size_t count;
    size_t fields[SCHEMA_MAX_FIELDS]; /* of each value */
};

static replayd_status match_value(struct update *update, size_t i, size_t id_count,
                                  replayd_error *error)
{
    const replayd_array *value = &update->values[i];
    size_t index;
    if (schema_find(update->schema, value->name, &index, error) != REPLAYD_OK)
        return REPLAYD_INVALID;
    update->fields[i] = index;
    if (!update->schema->fields[index].is_mutable)
        return FAIL(error, REPLAYD_INVALID,
                    "field \"%s\" is not mutable; that is chosen when a table is made",
                    value->name);
    for (size_t other = 0; other < i; other++)
        if (update->fields[other] == index)
            return FAIL(error, REPLAYD_INVALID, "field \"%s\" is given twice", value->name);
    if (!value->data && id_count > 0)
        return FAIL(error, REPLAYD_INVALID, "field \"%s\" has no data", value->name);
    const int64_t *shape = value->shape, steps = (int64_t)id_count;
    bool two_axes = value->rank == update->schema->arrays[index].rank + 2 && shape[0] > 0 &&
                    steps % shape[0] == 0;
    return two_axes ? schema_check_array(update->schema, index, value,
                                         (int64_t[]){shape[0], steps / shape[0]}, 2, error)
                    : schema_check_array(update->schema, index, value, &steps, 1, error);
}

/* Encodes steps from `*next` on, until the request is as large as the server likes them. */
static struct buffer encode_steps(replayd_table *table, const struct update *update,
                                  struct codec *codec, const uint8_t *ids, size_t id_count,
                                  size_t *next)
{
    struct wire_welcome server = connection_welcome(table->client->connection);
    struct buffer request = table_request(table);
    put_u16(&request, (uint16_t)update->count);
    size_t step_bytes = 0;
    for (size_t i = 0; i < update->count; i++) {
        put_u16(&request, (uint16_t)update->fields[i]);
        step_bytes += update->schema->fields[update->fields[i]].bytes;
    }
    buffer_reserve(&request, min_u64(step_bytes * (id_count - *next), server.insert_bytes));
    do {
        struct step_id id = put_id(&request, server.store, ids, *next);
        for (size_t i = 0; i < update->count; i++) {
            const struct field *field = &update->schema->fields[update->fields[i]];
            if (id.position % field->every == 0)
                row_encode(codec, update->schema,
                           (struct row_place){id.stream, id.position, update->fields[i]},
                           (const uint8_t *)update->values[i].data + *next * field->bytes,
                           &request);
        }
    } while (++*next < id_count && request.size + step_bytes < server.insert_bytes);
    return request;
}

static replayd_status match_values(replayd_table *table, struct update *update, size_t id_count,
                                   replayd_error *error)
{
    replayd_status status = table_require_schema(table, error);
    update->schema = table->schema;
    if (status == REPLAYD_OK && (update->count == 0 || update->count > SCHEMA_MAX_FIELDS))
        return FAIL(error, REPLAYD_INVALID, "an update needs some of the table's fields, not %zu",
                    update->count);
    for (size_t i = 0; i < update->count && status == REPLAYD_OK; i++)
        status = match_value(update, i, id_count, error);
    if (status == REPLAYD_INVALID && error)
        error_format(error, "%s; nothing was updated", error->message);
    return status;
}

replayd_status replayd_table_update(replayd_table *table, const uint8_t *ids, size_t id_count,
                                    const replayd_array *values, size_t count, replayd_error *error)
{
    struct update update = {.values = values, .count = count};
    replayd_status status = CHECK_HANDLE(table, table->client, error);
    if (status == REPLAYD_OK)
        status = match_values(table, &update, id_count, error);
    if (status != REPLAYD_OK)
        return status;
    struct codec *codec = codec_create();
    if (!codec)
        return FAIL_NO_MEMORY(error);
    for (size_t next = 0; next < id_count && status == REPLAYD_OK;)
        status =
            posts_send_update(&table->posts, WIRE_UPDATE,
                              encode_steps(table, &update, codec, ids, id_count, &next), error);
    codec_free(codec);
    return status;
}

replayd_status replayd_table_update_priorities(replayd_table *table, const uint8_t *ids,
                                               size_t id_count, const double *priorities,
                                               replayd_error *error)
{
    replayd_status status = CHECK_HANDLE(table, table->client, error);
    if (status != REPLAYD_OK)
        return status;
    if (!table->prioritized)
        return FAIL(error, REPLAYD_INVALID,
                    "table \"%s\" keeps no priorities; make it with prioritized set", table->name);
    for (size_t i = 0; i < id_count; i++)
        if (!isfinite(priorities[i]) || priorities[i] < 0)
            return FAIL(error, REPLAYD_INVALID,
                        "the priority at position %zu is %g, and must be finite and not negative; "
                        "nothing was updated",
                        i, priorities[i]);
    struct wire_welcome server = connection_welcome(table->client->connection);
    for (size_t next = 0; next < id_count && status == REPLAYD_OK;) {
        struct buffer request = table_request(table);
        for (; next < id_count && request.size < server.insert_bytes; next++) {
            put_id(&request, server.store, ids, next);
            put_f64(&request, priorities[next]);
        }
        status = posts_send_update(&table->posts, WIRE_PRIORITIES, request, error);
    }
    return status;
}

replayd_status replayd_table_flush(replayd_table *table, replayd_error *error)
{
    replayd_status status = CHECK_HANDLE(table, table->client, error);
    if (status == REPLAYD_OK)
        status = posts_send_update(&table->posts, WIRE_TABLE_FLUSH, table_request(table), error);
    return status == REPLAYD_OK ? posts_drain(&table->posts, error) : status;
}
