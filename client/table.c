#include "client/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"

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

replayd_status table_require_schema(replayd_table *table, replayd_error *error)
{
    replayd_status status = table->schema
                                ? REPLAYD_OK
                                : table_fetch_schema(table, table->client->timeout_seconds, error);
    if (status == REPLAYD_OK && !table->schema)
        return FAIL(error, REPLAYD_NOT_FOUND, "table \"%s\" has never had a step", table->name);
    return status;
}

static replayd_status call_open(replayd_table *table, struct wire_open open,
                                const struct schema *schema, bool is_first, replayd_error *error)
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
        uint32_t id = take_u32(&body);
        bool prioritized = take_u8(&body);
        if (is_first) { /* later, other threads may be reading these */
            table->id = id;
            table->prioritized = prioritized;
        }
        status = learn_schema(table, &body, error);
    }
    call_free(call);
    return status;
}

replayd_status table_offer_schema(replayd_table *table, const struct schema *schema,
                                  replayd_error *error)
{
    struct wire_open open = {.exist_ok = true, .settings = settings_unset()};
    replayd_status status = call_open(table, open, schema, false, error);
    return status == REPLAYD_OK && !table->schema ? client_malformed_reply(error) : status;
}

/* The caller frees `lists`, which `settings` borrows from, whatever the result. */
static replayd_status read_options(const replayd_table_options *given,
                                   replayd_table_options *options, struct settings *settings,
                                   struct buffer *lists, replayd_error *error)
{
    *options = (replayd_table_options)REPLAYD_TABLE_OPTIONS_INIT;
    replayd_status status = options_read(options, sizeof *options,
                                         END_OF(replayd_table_options, tolerance), given, error);
    return status == REPLAYD_OK ? settings_from_options(options, settings, lists, error) : status;
}

static replayd_status open_table(replayd_table *table, const replayd_table_options *given,
                                 replayd_error *error)
{
    replayd_table_options options;
    struct wire_open open;
    struct buffer lists = {0};
    struct schema *schema = NULL;
    replayd_status status = read_options(given, &options, &open.settings, &lists, error);
    if (status == REPLAYD_OK && options.fields)
        status = schema_create(options.fields, options.field_count, 0, &schema, error);
    open.create = options.create;
    open.exist_ok = options.exist_ok;
    if (status == REPLAYD_OK)
        status = call_open(table, open, schema, true, error);
    schema_free(schema);
    buffer_free(&lists);
    return status;
}

replayd_status replayd_table_open(replayd_client *client, const char *name,
                                  const replayd_table_options *options, replayd_table **out,
                                  replayd_error *error)
{
    *out = NULL;
    replayd_status status = CHECK_HANDLE(client, client, error);
    if (status == REPLAYD_OK)
        status = name_check("table", name, error);
    if (status != REPLAYD_OK)
        return status;
    replayd_table *table = calloc(1, sizeof *table);
    if (!table)
        return FAIL_NO_MEMORY(error);
    table->references = 1;
    table->client = client;
    client->references++;
    posts_init(&table->posts, client);
    snprintf(table->name, sizeof table->name, "%s", name);
    status = open_table(table, options, error);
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
    struct settings settings;
    struct buffer lists = {0};
    replayd_status status = CHECK_HANDLE(table, table->client, error);
    if (status == REPLAYD_OK)
        status = read_options(given, &options, &settings, &lists, error);
    if (status == REPLAYD_OK && options.fields)
        status =
            FAIL(error, REPLAYD_INVALID, "a table's fields cannot be changed, only its limits");
    if (status == REPLAYD_OK) {
        struct buffer request = table_request(table);
        settings_put(&request, &settings);
        status = command(table, WIRE_TABLE_CONFIGURE, request, error);
    }
    buffer_free(&lists);
    return status;
}

replayd_status replayd_table_clear(replayd_table *table, replayd_error *error)
{
    replayd_status status = CHECK_HANDLE(table, table->client, error);
    if (status != REPLAYD_OK)
        return status;
    struct buffer request = table_request(table);
    put_u64(&request, random_entropy());
    return command(table, WIRE_TABLE_CLEAR, request, error);
}

replayd_status replayd_table_drop(replayd_table *table, replayd_error *error)
{
    replayd_status status = CHECK_HANDLE(table, table->client, error);
    return status == REPLAYD_OK ? command(table, WIRE_TABLE_DROP, table_request(table), error)
                                : status;
}

replayd_status replayd_table_fields(replayd_table *table, const replayd_array **fields,
                                    size_t *count, replayd_error *error)
{
    replayd_status status = CHECK_HANDLE(table, table->client, error);
    if (status == REPLAYD_OK && !table->schema)
        status = table_fetch_schema(table, table->client->timeout_seconds, error);
    const struct schema *schema = status == REPLAYD_OK ? table->schema : NULL;
    *fields = schema ? schema->arrays : NULL;
    *count = schema ? schema->count : 0;
    return status;
}

void table_release(replayd_table *table)
{
    if (--table->references > 0)
        return;
    posts_close(&table->posts);
    schema_free(table->schema);
    free(table->field_lists);
    replayd_client_close(table->client);
    free(table);
}

void replayd_table_close(replayd_table *table)
{
    if (!table || is_inherited(table->client->process))
        return;
    posts_linger(&table->posts);
    table_release(table);
}
