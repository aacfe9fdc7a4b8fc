/* Each step's priority^alpha, in pages of which only so many are in memory.
 *
 * Every page of every stream has a leaf in the mass trees of the prioritized views, so a draw or an
 * update touches one page. Readers load and drop clean pages; only the committing thread makes a
 * page dirty or clean. */
#ifndef SERVER_TABLE_PRIORITIES_H
#define SERVER_TABLE_PRIORITIES_H

#include "server/table/mass_tree.h"
#include "server/table/starts.h"

enum { PRIORITY_PAGE_STEPS = 256 };

struct priority_page {
    struct list link;
    struct stream *stream;
    uint64_t number;
    bool dirty;
    float values[PRIORITY_PAGE_STEPS];
};

/* An item of a stream's `priorities`, whose `popped` is the first one's page number. */
struct priority_slot {
    struct priority_page *page; /* NULL unless it is in memory */
    size_t leaf;
};

/* How pages come back from the store. `load` is false if it has no such page. */
struct priority_source {
    bool (*load)(void *context, uint32_t table, uint64_t stream, uint64_t number, float *values);
    void *context;
    uint32_t table;
};

struct priorities {
    struct priority_source source; /* no `load` if the table keeps none, or is still being opened */
    struct deque leaves;           /* of struct priority_leaf */
    size_t free_leaf;              /* SIZE_MAX if there is none */
    struct list clean, dirty;      /* pages, oldest first */
    uint64_t pages, dirty_pages, most_pages;
    float highest;
    float unsaved; /* what a step has whose page a crash lost */
};

void priorities_init(struct priorities *priorities);

/* Gives a stream slots for its rows. Those from `new_from` on get the highest priority. Like the
 * others, it is false if memory ran out. */
bool priorities_extend(struct priorities *priorities, struct stream *stream, uint64_t new_from);

/* Drops the stream's first slot, and returns the leaf that it had. */
size_t priorities_drop_first(struct priorities *priorities, struct stream *stream);

/* Keeps a step's page in memory until it has been saved, so that setting it cannot fail. */
bool priorities_pin(struct priorities *priorities, struct stream *stream, uint64_t position);

bool priorities_set(struct priorities *priorities, struct stream *stream, uint64_t position,
                    float value);
void priorities_mark_saved(struct priorities *priorities, struct priority_page *page);

/* Brings the leaves of the stream's pages that overlap [from, to) up to date. */
bool priorities_weigh(struct priorities *priorities, const struct start_rule *rule,
                      struct mass_tree *tree, struct stream *stream, uint64_t from, uint64_t to);

/* Draws from a tree that has mass; `share` is in [0, 1). */
bool priorities_draw(struct priorities *priorities, const struct start_rule *rule,
                     const struct mass_tree *tree, double share, struct draw *draw);

#endif
