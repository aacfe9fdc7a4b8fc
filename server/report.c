#include "server/report.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/thread.h"
#include "server/log.h"
#include "server/wear.h"

/* Rates are taken over the last TICKS ticks of a second, and a line is logged as often. */
enum { TICKS = 5 };

struct counts {
    double time;
    uint64_t inserts, samples;
};

struct history {
    struct counts counts[TICKS];
    uint64_t ticks;
    replayd_stats logged;
};

struct report {
    struct catalog *catalog;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t stop;
    bool stopping;
    double last_tick;
    struct wear wear;
    struct history tables[CATALOG_MAX_TABLES];
};

static void update_rates(struct table *table, struct history *history, double last_tick, double now)
{
    pthread_mutex_lock(&table->lock);
    struct counts current = {now, table_inserts(table), table->samples};
    if (history->ticks++ == 0) /* a table made since the last tick */
        for (size_t i = 0; i < TICKS; i++)
            history->counts[i] = (struct counts){last_tick};
    struct counts *oldest = &history->counts[history->ticks % TICKS];
    table->inserts_per_second = (double)(current.inserts - oldest->inserts) / (now - oldest->time);
    table->samples_per_second = (double)(current.samples - oldest->samples) / (now - oldest->time);
    *oldest = current;
    pthread_mutex_unlock(&table->lock);
}

static struct short_text rounded(double value)
{
    return text_count((uint64_t)llround(value));
}

static void log_if_changed(const struct catalog *catalog, struct table *table,
                           replayd_stats *logged)
{
    replayd_stats stats = catalog_stats(catalog, table);
    if (stats.items == logged->items && stats.inserts == logged->inserts &&
        stats.samples == logged->samples)
        return;
    *logged = stats;
    log_note(
        "table \"%s\": %s items, %s episodes, %s items/GB, %.1fx compression | RAM %s of %s, "
        "disk %s of %s | %s inserts/s, %s samples/s",
        table->name, rounded((double)stats.items).text, rounded((double)stats.episodes).text,
        rounded(stats.items_per_gb).text, stats.compression,
        text_bytes((double)stats.ram_bytes).text, text_bytes((double)stats.ram_budget_bytes).text,
        text_bytes((double)stats.disk_bytes).text, text_bytes((double)stats.disk_budget_bytes).text,
        rounded(stats.inserts_per_second).text, rounded(stats.samples_per_second).text);
}

static void update_wear(struct catalog *catalog, struct wear *wear, double now)
{
    if (wear_update(wear, (struct wear_mark){now, store_written_bytes(catalog->store)}))
        log_warning("writing %s a day to the disk, which can wear out an SSD; if that is for "
                    "mutable fields, "
                    "make them sparse with keep_every, or raise --ram-gb",
                    text_bytes(wear->bytes_per_day).text);
    catalog->written_bytes_per_day = wear->bytes_per_day;
}

static void tick(struct report *report, bool logging)
{
    struct catalog *catalog = report->catalog;
    double now = clock_now();
    for (uint32_t id = 0; id < catalog->count; id++) {
        update_rates(catalog->tables[id], &report->tables[id], report->last_tick, now);
        if (logging)
            log_if_changed(catalog, catalog->tables[id], &report->tables[id].logged);
    }
    report->last_tick = now;
    update_wear(catalog, &report->wear, now);
    governor_review(store_governor(catalog->store));
}

static void *run(void *argument)
{
    struct report *report = argument;
    pthread_mutex_lock(&report->lock);
    for (uint64_t ticks = 1; !report->stopping; ticks++) {
        condition_wait_until(&report->stop, &report->lock, report->last_tick + 1);
        tick(report, ticks % TICKS == 0 || report->stopping);
    }
    pthread_mutex_unlock(&report->lock);
    return NULL;
}

replayd_status report_start(struct catalog *catalog, struct report **out, replayd_error *error)
{
    struct report *report = calloc(1, sizeof *report);
    if (!report)
        return FAIL_NO_MEMORY(error);
    report->catalog = catalog;
    report->last_tick = clock_now();
    report->wear =
        wear_begin((struct wear_mark){report->last_tick, store_written_bytes(catalog->store)});
    pthread_mutex_init(&report->lock, NULL);
    condition_init(&report->stop);
    for (uint32_t id = 0; id < catalog->count; id++) {
        struct table *table = catalog->tables[id];
        struct history *history = &report->tables[id];
        for (; history->ticks < TICKS; history->ticks++)
            history->counts[history->ticks] =
                (struct counts){report->last_tick, table_inserts(table), table->samples};
        log_if_changed(catalog, table, &history->logged);
    }
    replayd_status status = thread_start(&report->thread, "report", run, report, error);
    if (status != REPLAYD_OK)
        free(report);
    *out = status == REPLAYD_OK ? report : NULL;
    return status;
}

void report_stop(struct report *report)
{
    if (!report)
        return;
    pthread_mutex_lock(&report->lock);
    report->stopping = true;
    pthread_mutex_unlock(&report->lock);
    pthread_cond_signal(&report->stop);
    pthread_join(report->thread, NULL);
    free(report);
}
