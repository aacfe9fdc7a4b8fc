#include "server/store/pressure.h"

#include "base/text.h"
#include "server/log.h"

typedef uint64_t measure(const struct table *table);

static uint64_t journal_bytes(const struct table *table)
{
    return table->ledger.journal_bytes;
}

static uint64_t piece_index_bytes(const struct table *table)
{
    return table->totals.pieces * CHUNK_INDEX_BYTES;
}

/* The sum over all tables. `largest`, if given, gets the largest that can evict. */
static uint64_t total(const struct catalog *catalog, measure *size_of, struct table **largest)
{
    uint64_t sum = 0, most = 0;
    for (uint32_t slot = 0; slot < catalog->count; slot++) {
        struct table *table = catalog->tables[slot];
        pthread_mutex_lock(&table->lock); /* readers add views */
        uint64_t size = size_of(table);
        bool can_evict = table_evicts(table) && table->totals.items > 0;
        pthread_mutex_unlock(&table->lock);
        sum += size;
        if (largest && can_evict && size > most) {
            most = size;
            *largest = table;
        }
    }
    return sum;
}

static uint64_t largest_chunk_bytes(const struct table *table)
{
    return table->largest_chunk_bytes;
}

/* The file is larger than the live data by the last few commits, and by free runs too short to
 * reuse. It never shrinks, so if it grows past the mark all the same, the live data yields. */
static uint64_t limit_of_budget(const struct catalog *catalog)
{
    const struct budget *budget = catalog->budget;
    uint64_t mark =
        min_u64(budget->file_mark_bytes,
                excess(budget->disk_bytes, 5 * total(catalog, largest_chunk_bytes, NULL)));
    uint64_t overgrowth =
        excess(store_file_bytes(catalog->store), max_u64(mark, catalog->opening_file_bytes));
    return max_u64(excess(mark - mark / 12, 4 * overgrowth), budget->disk_bytes / 4);
}

/* Others may fill the disk, and then the file has only the room that it already takes. */
static uint64_t limit_of_disk(const struct catalog *catalog)
{
    return (store_file_bytes(catalog->store) + folder_free_bytes(catalog->folder)) / 8 * 7;
}

uint64_t pressure_stored_limit(const struct catalog *catalog)
{
    return min_u64(limit_of_budget(catalog), limit_of_disk(catalog));
}

static uint64_t stream_limit(const struct catalog *catalog)
{
    return catalog->budget->index_bytes / 2;
}

replayd_status pressure_check_budgets(const struct catalog *catalog, replayd_error *error)
{
    const struct budget *budget = catalog->budget;
    uint64_t stored = total(catalog, table_stored_bytes, NULL);
    uint64_t index = total(catalog, table_index_bytes, NULL);
    if (stored > budget->disk_bytes)
        return FAIL(error, REPLAYD_INVALID,
                    "the store holds %s, more than the disk budget of %s; raise --disk-gb, and "
                    "lower a table's capacity if you mean to drop steps",
                    text_bytes((double)stored).text, text_bytes((double)budget->disk_bytes).text);
    if (index > budget->index_bytes + budget->index_bytes / 4)
        return FAIL(error, REPLAYD_INVALID,
                    "the store's index takes %s, and may take a quarter of the RAM budget of %s; "
                    "raise --ram-gb",
                    text_bytes((double)index).text, text_bytes((double)budget->ram_bytes).text);
    return REPLAYD_OK;
}

replayd_status pressure_check_insert(const struct catalog *catalog, struct table *table,
                                     replayd_error *error)
{
    struct table *evictable = NULL;
    bool disk = total(catalog, table_stored_bytes, &evictable) > limit_of_budget(catalog);
    if (evictable ||
        (!disk && total(catalog, table_index_bytes, NULL) <= catalog->budget->index_bytes))
        return REPLAYD_OK;
    return FAIL(
        error, REPLAYD_FULL,
        "table \"%s\" cannot grow: the %s budget is used up by tables that do not evict; raise %s",
        table->name, disk ? "disk" : "RAM", disk ? "--disk-gb" : "--ram-gb");
}

replayd_status pressure_check_new_stream(const struct catalog *catalog, replayd_error *error)
{
    if (total(catalog, table_stream_bytes, NULL) < stream_limit(catalog))
        return REPLAYD_OK;
    return FAIL(error, REPLAYD_FULL,
                "the server has as many streams as a RAM budget of %s allows; raise --ram-gb",
                text_bytes((double)catalog->budget->ram_bytes).text);
}

bool pressure_on_journal(const struct catalog *catalog)
{
    return total(catalog, piece_index_bytes, NULL) > catalog->budget->index_bytes / 2 ||
           total(catalog, journal_bytes, NULL) > catalog->budget->disk_bytes / 4;
}

/* What has run out, and how to get more of it. */
struct shortage {
    const char *what;
    uint64_t budget_bytes;
    const char *remedy;
};

static void warn_once(struct table *table, uint64_t items, struct shortage shortage)
{
    if (!table->warned_of_pressure)
        log_warning("%s of %s is used up, so table \"%s\" now evicts its oldest steps at %s "
                    "items, before any capacity is reached; %s to keep more",
                    shortage.what, text_bytes((double)shortage.budget_bytes).text, table->name,
                    text_count(items).text, shortage.remedy);
    table->warned_of_pressure = true;
}

static void evict_down_to(struct catalog *catalog, measure *size_of, uint64_t limit,
                          struct shortage shortage)
{
    for (;;) {
        struct table *table = NULL;
        if (total(catalog, size_of, &table) <= limit || !table)
            return;
        warn_once(table, table->totals.items, shortage);
        pthread_mutex_lock(&table->lock);
        /* Not a whole chunk at once: with paged fields, one can stand for any number of bytes. */
        table_evict(table, divide_up(table->totals.items, 256));
        pthread_mutex_unlock(&table->lock);
    }
}

/* Well before the limit, so that there is always room for new writers' streams. */
static void shed_streams(struct catalog *catalog, struct shortage shortage)
{
    if (total(catalog, table_stream_bytes, NULL) < stream_limit(catalog) / 4 * 3)
        return;
    struct table *table = catalog->tables[0];
    for (uint32_t slot = 1; slot < catalog->count; slot++)
        if (catalog->tables[slot]->streams.count > table->streams.count)
            table = catalog->tables[slot];
    uint64_t items = table->totals.items;
    pthread_mutex_lock(&table->lock);
    table_shed_streams(table);
    pthread_mutex_unlock(&table->lock);
    if (table->totals.items < items)
        warn_once(table, items, shortage);
}

void pressure_relieve(struct catalog *catalog)
{
    const struct budget *budget = catalog->budget;
    evict_down_to(catalog, table_stored_bytes, limit_of_budget(catalog),
                  (struct shortage){"the disk budget", budget->disk_bytes, "raise --disk-gb"});
    uint64_t disk_limit = limit_of_disk(catalog);
    evict_down_to(
        catalog, table_stored_bytes, disk_limit,
        (struct shortage){"the disk is nearly full, and its room", disk_limit, "free some space"});
    evict_down_to(catalog, table_index_bytes, budget->index_bytes,
                  (struct shortage){"the index's share of the RAM budget", budget->ram_bytes,
                                    "raise --ram-gb"});
    shed_streams(catalog, (struct shortage){"the streams' share of the RAM budget",
                                            budget->ram_bytes, "raise --ram-gb"});
}
