#include "base/deque.h"

#include <stdlib.h>
#include <string.h>

enum { LEAST_CAPACITY = 4 };

static bool resize(struct deque *deque, size_t capacity)
{
    struct deque resized = *deque;
    resized.capacity = capacity;
    resized.items = malloc(capacity * deque->item_size);
    if (!resized.items)
        return false;
    for (size_t i = 0; i < deque->count; i++)
        memcpy(deque_at(&resized, i), deque_at(deque, i), deque->item_size);
    free(deque->items);
    *deque = resized;
    return true;
}

bool deque_reserve(struct deque *deque)
{
    return deque->count < deque->capacity ||
           resize(deque, deque->capacity ? deque->capacity * 2 : LEAST_CAPACITY);
}

bool deque_push(struct deque *deque, const void *item)
{
    if (!deque_reserve(deque))
        return false;
    memcpy(deque_at(deque, deque->count++), item, deque->item_size);
    return true;
}

void deque_pop_first(struct deque *deque)
{
    deque->popped++;
    deque->count--;
    if (deque->capacity > LEAST_CAPACITY && deque->count < deque->capacity / 4)
        resize(deque, deque->capacity / 2); /* failing to shrink does no harm */
}

void deque_free(struct deque *deque)
{
    free(deque->items);
    *deque = (struct deque){.item_size = deque->item_size};
}

size_t deque_count_below(const struct deque *deque, uint64_t key)
{
    /* With no branch on the keys, as half of those would be mispredicted. */
    size_t low = 0, left = deque->count;
    for (; left > 1; left -= left / 2)
        low += deque_key(deque, low + left / 2) < key ? left / 2 : 0;
    return low + (left > 0 && deque_key(deque, low) < key);
}
