/* The calls that ask a server what it holds. */
#include <math.h>
#include <stdlib.h>

#include "client/table.h"

static replayd_status ask(replayd_client *client, enum wire_kind kind, struct buffer request,
                          struct call **call, struct span *body, replayd_error *error)
{
    return client_call(client, kind, request, client->timeout_seconds, call, body, error);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

replayd_status replayd_client_tables(replayd_client *client, replayd_table_name *names, size_t most,
                                     size_t *count, replayd_error *error)
{
    *count = 0;
    struct call *call;
    struct span body;
    replayd_status status = CHECK_HANDLE(client, client, error);
    if (status == REPLAYD_OK)
        status = ask(client, WIRE_TABLES, request_begin(), &call, &body, error);
    if (status != REPLAYD_OK)
        return status;
    replayd_table_name surplus;
    for (uint16_t left = take_u16(&body); left > 0 && !body.failed; left--, ++*count)
        name_take(&body, (*count < most ? &names[*count] : &surplus)->text);
    call_free(call);
    if (min_u64(*count, most) > 0)
        qsort(names, min_u64(*count, most), sizeof *names, compare_names);
    return body.failed ? client_malformed_reply(error) : REPLAYD_OK;
}

/* Of the server alone, if `table` is NULL. */
static replayd_status fetch_stats(replayd_client *client, replayd_table *table,
                                  replayd_stats *stats, replayd_error *error)
{
    if (stats->size < END_OF(replayd_stats, clients) || stats->size > sizeof *stats)
        return FAIL(error, REPLAYD_INVALID,
                    "set stats.size to sizeof stats, from a header no newer than " REPLAYD_VERSION);
    struct call *call;
    struct span body;
    replayd_status status =
        table ? ask(client, WIRE_TABLE_STATS, table_request(table), &call, &body, error)
              : ask(client, WIRE_STATS, request_begin(), &call, &body, error);
    if (status != REPLAYD_OK)
        return status;
    replayd_stats figures = wire_stats_take(&body);
    call_free(call);
    figures.size = stats->size;
    figures.wait_seconds = table ? (double)table->waited_nanoseconds / 1e9 : 0;
    memcpy(stats, &figures, figures.size);
    return REPLAYD_OK;
}

replayd_status replayd_client_stats(replayd_client *client, replayd_stats *stats,
                                    replayd_error *error)
{
    replayd_status status = CHECK_HANDLE(client, client, error);
    return status == REPLAYD_OK ? fetch_stats(client, NULL, stats, error) : status;
}

replayd_status replayd_table_stats(replayd_table *table, replayd_stats *stats, replayd_error *error)
{
    replayd_status status = CHECK_HANDLE(table, table->client, error);
    return status == REPLAYD_OK ? fetch_stats(table->client, table, stats, error) : status;
}

replayd_status replayd_table_field_bytes(replayd_table *table, int64_t *bytes, size_t count,
                                         replayd_error *error)
{
    struct call *call;
    struct span body;
    replayd_status status = CHECK_HANDLE(table, table->client, error);
    if (status == REPLAYD_OK)
        status = table_require_schema(table, error);
    if (status == REPLAYD_OK && count != table->schema->count)
        return FAIL(error, REPLAYD_INVALID, "table \"%s\" has %zu fields, not %zu", table->name,
                    table->schema->count, count);
    if (status == REPLAYD_OK)
        status = ask(table->client, WIRE_FIELD_BYTES, table_request(table), &call, &body, error);
    if (status != REPLAYD_OK)
        return status;
    for (size_t i = 0; i < count; i++)
        bytes[i] = (int64_t)take_u64(&body);
    call_free(call);
    return body.failed ? client_malformed_reply(error) : REPLAYD_OK;
}

/* A table's mutable and sparse fields, which never change, as the public header wants them. */
struct field_lists {
    replayd_names lists[NAME_LIST_COUNT];
    const char *names[NAME_LIST_COUNT][SCHEMA_MAX_FIELDS];
    char text[];
};

static struct field_lists *make_lists(const struct settings *settings)
{
    /* Each name trades the byte that has its length for one that ends it. */
    struct field_lists *made = malloc(sizeof *made + settings->lists[MUTABLE_FIELDS].size +
                                      settings->lists[SPARSE_FIELDS].size + NAME_MAX_BYTES + 1);
    char *text = made ? made->text : NULL;
    for (size_t i = 0; made && i < NAME_LIST_COUNT; i++) {
        size_t count = 0;
        for (struct span in = settings->lists[i]; in.size > 0 && count < SCHEMA_MAX_FIELDS;) {
            name_take(&in, text);
            made->names[i][count++] = text;
            text += strlen(text) + 1;
        }
        made->lists[i] = (replayd_names){made->names[i], count};
    }
    return made;
}

static replayd_status fill_options(replayd_table *table, struct span body,
                                   replayd_table_options *options, replayd_error *error)
{
    struct settings settings = settings_take(&body);
    if (body.failed)
        return client_malformed_reply(error);
    struct field_lists *made = make_lists(&settings), *none = NULL;
    if (!atomic_compare_exchange_strong(&table->field_lists, &none, made))
        free(made);
    if (!table->field_lists)
        return FAIL_NO_MEMORY(error);
    settings_to_options(&settings, options);
    options->mutable_fields = table->field_lists->lists[MUTABLE_FIELDS];
    options->sparse_fields = table->field_lists->lists[SPARSE_FIELDS];
    return replayd_table_fields(table, &options->fields, &options->field_count, error);
}

replayd_status replayd_table_describe(replayd_table *table, replayd_table_options *given,
                                      replayd_error *error)
{
    replayd_table_options options = REPLAYD_TABLE_OPTIONS_INIT;
    struct call *call;
    struct span body;
    replayd_status status = CHECK_HANDLE(table, table->client, error);
    if (status == REPLAYD_OK)
        status = options_read(&options, sizeof options, END_OF(replayd_table_options, tolerance),
                              given, error);
    if (status == REPLAYD_OK)
        status = ask(table->client, WIRE_TABLE_SETTINGS, table_request(table), &call, &body, error);
    if (status != REPLAYD_OK)
        return status;
    status = fill_options(table, body, &options, error);
    call_free(call);
    if (status == REPLAYD_OK)
        memcpy(given, &options, given->size);
    return status;
}
