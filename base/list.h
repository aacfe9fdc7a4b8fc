/* An intrusive, doubly linked ring. The list itself is a link that belongs to no item. */
#ifndef BASE_LIST_H
#define BASE_LIST_H

#include <stdbool.h>

#include "base/numbers.h"

struct list {
    struct list *next, *previous;
};

static inline void list_init(struct list *list)
{
    list->next = list->previous = list;
}

/* For an item's link: whether it is in no list. */
static inline bool list_is_empty(const struct list *list)
{
    return list->next == list;
}

static inline void list_insert_after(struct list *position, struct list *link)
{
    link->previous = position;
    link->next = position->next;
    position->next->previous = link;
    position->next = link;
}

static inline void list_push(struct list *list, struct list *link)
{
    list_insert_after(list->previous, link);
}

static inline void list_remove(struct list *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

/* Takes the first link out of a list that is not empty. */
static inline struct list *list_pop(struct list *list)
{
    struct list *link = list->next;
    list->next = link->next;
    list->next->previous = list;
    list_init(link);
    return link;
}

/* Moves all of `from` to the end of `list`. */
static inline void list_splice(struct list *list, struct list *from)
{
    while (!list_is_empty(from))
        list_push(list, list_pop(from));
}

#define LIST_FIRST(list, type, member) CONTAINER_OF((list)->next, type, member)
#define LIST_POP(list, type, member) CONTAINER_OF(list_pop(list), type, member)

/* Visits each link. The body may remove the one that it is visiting. */
#define LIST_EACH(link, head)                                                                      \
    for (struct list *link##_next = (head)->next, *(link);                                         \
         (link) = link##_next, link##_next = (link)->next, (link) != (head);)

#endif
