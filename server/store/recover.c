#include "server/store/recover.h"

#include <inttypes.h>
#include <stdlib.h>

#include "server/store/records.h"

/* A chunk that has to wait for those before it, as the journal is not in the order of positions. */
struct deferred {
    struct chunk_head head;
    struct chunk chunk;
};

struct recovery {
    struct catalog *catalog;
    struct table *table;
    struct buffer streams;  /* of struct stream_record */
    struct buffer deferred; /* of struct deferred */
};

static replayd_status check_record(struct span record, const char *what, struct store_key key,
                                   replayd_error *error)
{
    if (record.failed)
        return FAIL(error, REPLAYD_CORRUPT, "the %s record %" PRIu32 "/%" PRIu64 " is damaged",
                    what, key.table, key.number);
    return REPLAYD_OK;
}

static replayd_status visit_table(void *context, struct store_key key, struct span entry,
                                  replayd_error *error)
{
    struct catalog *catalog = context;
    struct span record = record_open(key, entry);
    record.failed |= key.table != catalog->count || key.table >= CATALOG_MAX_TABLES;
    replayd_status status = check_record(record, "table", key, error);
    if (status != REPLAYD_OK)
        return status;
    catalog->count++;
    return records_take_table(&record, key.table, &catalog->tables[key.table], error);
}

static replayd_status visit_counters(void *context, struct store_key key, struct span entry,
                                     replayd_error *error)
{
    struct span record = record_open(key, entry);
    records_take_counters(&record, context);
    return check_record(record, "counters", key, error);
}

static replayd_status visit_stream(void *context, struct store_key key, struct span entry,
                                   replayd_error *error)
{
    struct span record = record_open(key, entry);
    struct stream_record stream = records_take_stream(&record, key.number);
    put_bytes(context, &stream, sizeof stream);
    return check_record(record, "stream", key, error);
}

static int compare_ordinals(const void *a, const void *b)
{
    const struct stream_record *left = a, *right = b;
    return (left->ordinal > right->ordinal) - (left->ordinal < right->ordinal);
}

static replayd_status add_streams(struct recovery *recovery, replayd_error *error)
{
    struct stream_record *streams = (struct stream_record *)recovery->streams.data;
    size_t count = recovery->streams.size / sizeof *streams;
    if (count > 0)
        qsort(streams, count, sizeof *streams, compare_ordinals);
    for (size_t i = 0; i < count; i++)
        if (!table_add_stream(recovery->table, streams[i].id, streams[i].ordinal, streams[i].first))
            return FAIL_NO_MEMORY(error);
    records_mark_saved(recovery->table, recovery->table->samples);
    return recovery->streams.failed ? FAIL_NO_MEMORY(error) : REPLAYD_OK;
}

static bool offer(struct recovery *recovery, const struct chunk_head *head, struct chunk chunk)
{
    struct stream *stream = table_find_stream(recovery->table, head->stream);
    if (!stream)
        return true; /* it has been forgotten, so all its rows were evicted */
    if (!chunk.value->in_journal && head->first <= stream->end)
        return table_append(recovery->table, stream, head, chunk);
    put_bytes(&recovery->deferred, &(struct deferred){*head, chunk}, sizeof(struct deferred));
    if (!recovery->deferred.failed)
        ledger_hold(&recovery->table->ledger, chunk.value, 0);
    return !recovery->deferred.failed;
}

static replayd_status visit_contents(void *context, struct store_key key, struct span entry,
                                     replayd_error *error)
{
    struct recovery *recovery = context;
    struct span record = record_open(key, entry);
    bool in_journal = take_u8(&record);
    struct span contents = record;
    uint32_t bytes = 0;
    while (record.size > 0 && !record.failed)
        bytes += content_take(&record).head.bytes;
    replayd_status status = check_record(record, "contents", key, error);
    if (status != REPLAYD_OK)
        return status;

    struct catalog *catalog = recovery->catalog;
    catalog->next_serial = max_u64(catalog->next_serial, key.number + 1);
    struct value *value = value_create(catalog->store, key.number, in_journal, bytes, entry.size);
    if (!value)
        return FAIL_NO_MEMORY(error);
    ledger_add(&recovery->table->ledger, value);
    bool offered = true;
    for (uint32_t offset = 0; contents.size > 0 && offered;) {
        struct content content = content_take(&contents);
        offered = offer(recovery, &content.head, content_chunk(&content, value, offset));
        offset += content.head.bytes;
    }
    ledger_release(&recovery->table->ledger, value, 0);
    return offered ? REPLAYD_OK : FAIL_NO_MEMORY(error);
}

static int compare_positions(const void *a, const void *b)
{
    const struct deferred *left = a, *right = b;
    return (left->head.first > right->head.first) - (left->head.first < right->head.first);
}

/* Runs whatever `status` is, because the deferred chunks hold their values. */
static replayd_status append_deferred(struct recovery *recovery, replayd_status status,
                                      replayd_error *error)
{
    struct table *table = recovery->table;
    struct deferred *deferred = (struct deferred *)recovery->deferred.data;
    size_t count = recovery->deferred.size / sizeof *deferred;
    if (count > 0)
        qsort(deferred, count, sizeof *deferred, compare_positions);
    for (size_t i = 0; i < count; i++) {
        const struct chunk_head *head = &deferred[i].head;
        struct stream *stream = table_find_stream(table, head->stream);
        if (status == REPLAYD_OK && head->first > stream->end)
            status = FAIL(error, REPLAYD_CORRUPT,
                          "table \"%s\" lacks steps %" PRIu64 " to %" PRIu64 " of a stream",
                          table->name, stream->end, head->first - 1);
        if (status == REPLAYD_OK && !table_append(table, stream, head, deferred[i].chunk))
            status = FAIL_NO_MEMORY(error);
        ledger_release(&table->ledger, deferred[i].chunk.value, 0);
    }
    return status;
}

static replayd_status recover_table(struct catalog *catalog, struct transaction *reader,
                                    struct table *table, replayd_error *error)
{
    struct recovery recovery = {catalog, table};
    replayd_status status =
        transaction_scan(reader, DB_COUNTERS, table->id, visit_counters, table, error);
    if (status == REPLAYD_OK)
        status =
            transaction_scan(reader, DB_STREAMS, table->id, visit_stream, &recovery.streams, error);
    if (status == REPLAYD_OK)
        status = add_streams(&recovery, error);
    if (status == REPLAYD_OK)
        status = transaction_scan(reader, DB_CONTENTS, table->id, visit_contents, &recovery, error);
    status = append_deferred(&recovery, status, error);
    if (status == REPLAYD_OK)
        table_enforce_capacity(table); /* the last commit's evictions may not have been stored */
    buffer_free(&recovery.streams);
    buffer_free(&recovery.deferred);
    return status;
}

replayd_status recover(struct catalog *catalog, replayd_error *error)
{
    struct transaction reader = store_read(catalog->store);
    replayd_status status =
        transaction_scan(&reader, DB_TABLES, UINT32_MAX, visit_table, catalog, error);
    for (uint32_t id = 0; id < catalog->count && status == REPLAYD_OK; id++)
        status = recover_table(catalog, &reader, catalog->tables[id], error);
    transaction_end(&reader);
    return status;
}
