#include "server/store/catalog.h"

#include <string.h>

#include "server/store/memory.h"
#include "server/store/paging.h"
#include "server/store/recover.h"

replayd_status catalog_open(struct catalog *catalog, const struct folder *folder,
                            const struct budget *budget, replayd_error *error)
{
    catalog->budget = budget;
    replayd_status status = store_open(folder, budget, &catalog->store, error);
    if (status != REPLAYD_OK)
        return status;
    catalog->opening_file_bytes = store_file_bytes(catalog->store);
    status = recover(catalog, error);
    if (status != REPLAYD_OK)
        return FAIL(error, status, "cannot open the store in \"%s\": %s", folder->path,
                    error->message);
    return REPLAYD_OK;
}

void catalog_close(struct catalog *catalog)
{
    for (uint32_t id = 0; id < catalog->count; id++)
        table_free(catalog->tables[id]);
    store_close(catalog->store);
}

struct table *catalog_table(const struct catalog *catalog, uint32_t id)
{
    return id < catalog->count ? catalog->tables[id] : NULL;
}

struct table *catalog_find(const struct catalog *catalog, const char *name)
{
    for (uint32_t id = 0; id < catalog->count; id++)
        if (strcmp(catalog->tables[id]->name, name) == 0)
            return catalog->tables[id];
    return NULL;
}

replayd_status catalog_add(struct catalog *catalog, const char *name,
                           const struct settings *settings, struct table **table,
                           replayd_error *error)
{
    uint32_t id = catalog->count;
    if (id == CATALOG_MAX_TABLES)
        return FAIL(error, REPLAYD_FULL, "the store already has the limit of %d tables",
                    CATALOG_MAX_TABLES);
    *table = catalog->tables[id] = table_create(id, name, settings);
    if (!*table)
        return FAIL_NO_MEMORY(error);
    catalog->count = id + 1;
    if (table_is_prioritized(*table))
        INVARIANT(paging_start_priorities(catalog, *table)); /* it has no streams to allocate for */
    return REPLAYD_OK;
}

replayd_stats catalog_stats(const struct catalog *catalog, struct table *table)
{
    struct memory_use use = memory_use();
    replayd_stats stats = {
        .size = sizeof stats,
        .ram_bytes = (int64_t)(use.heap_bytes + use.mapped_bytes + use.page_table_bytes),
        .ram_budget_bytes = (int64_t)catalog->budget->ram_bytes,
        .disk_bytes = (int64_t)store_file_bytes(catalog->store),
        .disk_budget_bytes = (int64_t)catalog->budget->disk_bytes,
        .disk_write_bytes_per_day = catalog->written_bytes_per_day,
    };
    pthread_mutex_lock(&table->lock);
    table_stats(table, &stats);
    pthread_mutex_unlock(&table->lock);
    return stats;
}
