#include "client/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"

replayd_status table_check(const replayd_table *table, const char *what, replayd_error *error)
{
    return client_check(table ? table->client : NULL, what, error);
}

struct buffer table_request(const replayd_table *table)
{
    struct buffer request = request_begin();
    put_u32(&request, table->id);
    return request;
}

static replayd_status learn_schema(replayd_table *table, struct span *body, replayd_error *error)
{
    struct schema *schema, *none = NULL;
    replayd_status status = schema_take(body, &schema, error);
    if (!atomic_compare_exchange_strong(&table->schema, &none, schema))
        schema_free(schema);
    return status;
}

replayd_status table_fetch_schema(replayd_table *table, double seconds, replayd_error *error)
{
    struct call *call;
    struct span body;
    replayd_status status = client_call(table->client, WIRE_TABLE_SCHEMA, table_request(table),
                                        seconds, &call, &body, error);
    if (status == REPLAYD_OK)
        status = learn_schema(table, &body, error);
    call_free(call);
    return status;
}

static replayd_status call_open(replayd_table *table, struct wire_open open,
                                const struct schema *schema, uint32_t *id, replayd_error *error)
{
    memcpy(open.name, table->name, sizeof open.name);
    open.token = random_entropy();
    struct buffer request = request_begin();
    wire_open_put(&request, &open);
    schema_put(&request, schema);
    struct call *call;
    struct span body;
    replayd_status status = client_call(table->client, WIRE_TABLE_OPEN, request,
                                        table->client->timeout_seconds, &call, &body, error);
    if (status == REPLAYD_OK) {
        *id = take_u32(&body);
        status = learn_schema(table, &body, error);
    }
    call_free(call);
    return status;
}

replayd_status table_offer_schema(replayd_table *table, const struct schema *schema,
                                  replayd_error *error)
{
    struct wire_open open = {.exist_ok = true, .limits = {REPLAYD_UNSET}};
    replayd_status status = call_open(table, open, schema, &(uint32_t){0}, error);
    return status == REPLAYD_OK && !table->schema ? client_malformed_reply(error) : status;
}

static replayd_status read_options(const replayd_table_options *given,
                                   replayd_table_options *options, struct table_limits *limits,
                                   replayd_error *error)
{
    *options = (replayd_table_options)REPLAYD_TABLE_OPTIONS_INIT;
    replayd_status status = options_read(options, sizeof *options,
                                         END_OF(replayd_table_options, capacity), given, error);
    *limits = (struct table_limits){options->capacity};
    return status == REPLAYD_OK ? table_limits_check(limits, error) : status;
}

replayd_status replayd_table_open(replayd_client *client, const char *name,
                                  const replayd_table_options *given, replayd_table **out,
                                  replayd_error *error)
{
    *out = NULL;
    replayd_table_options options;
    struct table_limits limits;
    struct schema *schema = NULL;
    replayd_status status = client_check(client, "client", error);
    if (status == REPLAYD_OK)
        status = name_check("table", name, error);
    if (status == REPLAYD_OK)
        status = read_options(given, &options, &limits, error);
    if (status == REPLAYD_OK && options.fields)
        status = schema_create(options.fields, options.field_count, 0, &schema, error);
    if (status != REPLAYD_OK)
        return status;
    replayd_table *table = calloc(1, sizeof *table);
    if (!table) {
        schema_free(schema);
        return FAIL_NO_MEMORY(error);
    }
    table->references = 1;
    table->client = client;
    client->references++;
    snprintf(table->name, sizeof table->name, "%s", name);
    struct wire_open open = {
        .create = options.create, .exist_ok = options.exist_ok, .limits = limits};
    status = call_open(table, open, schema, &table->id, error);
    schema_free(schema);
    if (status == REPLAYD_OK)
        *out = table;
    else
        replayd_table_close(table);
    return status;
}

/* A call whose reply has no body. */
static replayd_status command(replayd_table *table, enum wire_kind kind, struct buffer request,
                              replayd_error *error)
{
    struct call *call;
    replayd_status status =
        client_call(table->client, kind, request, table->client->timeout_seconds, &call,
                    &(struct span){0}, error);
    call_free(call);
    return status;
}

replayd_status replayd_table_configure(replayd_table *table, const replayd_table_options *given,
                                       replayd_error *error)
{
    replayd_table_options options;
    struct table_limits limits;
    replayd_status status = table_check(table, "table", error);
    if (status == REPLAYD_OK)
        status = read_options(given, &options, &limits, error);
    if (status != REPLAYD_OK)
        return status;
    if (options.fields)
        return FAIL(error, REPLAYD_INVALID, "a table's fields cannot be changed, only its limits");
    struct buffer request = table_request(table);
    table_limits_put(&request, &limits);
    return command(table, WIRE_TABLE_CONFIGURE, request, error);
}

replayd_status replayd_table_clear(replayd_table *table, replayd_error *error)
{
    replayd_status status = table_check(table, "table", error);
    if (status != REPLAYD_OK)
        return status;
    struct buffer request = table_request(table);
    put_u64(&request, random_entropy());
    return command(table, WIRE_TABLE_CLEAR, request, error);
}

replayd_status replayd_table_fields(replayd_table *table, const replayd_array **fields,
                                    size_t *count, replayd_error *error)
{
    replayd_status status = table_check(table, "table", error);
    if (status == REPLAYD_OK && !table->schema)
        status = table_fetch_schema(table, table->client->timeout_seconds, error);
    const struct schema *schema = status == REPLAYD_OK ? table->schema : NULL;
    *fields = schema ? schema->arrays : NULL;
    *count = schema ? schema->count : 0;
    return status;
}

replayd_status replayd_table_stats(replayd_table *table, replayd_stats *stats, replayd_error *error)
{
    replayd_status status = table_check(table, "table", error);
    if (status != REPLAYD_OK)
        return status;
    if (stats->size < END_OF(replayd_stats, disk_budget_bytes) || stats->size > sizeof *stats)
        return FAIL(error, REPLAYD_INVALID,
                    "set stats.size to sizeof stats, from a header no newer than " REPLAYD_VERSION);
    struct call *call;
    struct span body;
    status = client_call(table->client, WIRE_TABLE_STATS, table_request(table),
                         table->client->timeout_seconds, &call, &body, error);
    if (status != REPLAYD_OK)
        return status;
    replayd_stats figures = wire_stats_take(&body);
    call_free(call);
    figures.size = stats->size;
    memcpy(stats, &figures, figures.size);
    return REPLAYD_OK;
}

void replayd_table_close(replayd_table *table)
{
    if (!table || is_inherited(table->client->process) || --table->references > 0)
        return;
    schema_free(table->schema);
    replayd_client_close(table->client);
    free(table);
}
