/* The streams that read one device slot, and the fence that keeps the next upload behind them.
 *
 * Each reader has an event of its own. One event would do if the streams were made to wait for each
 * other, or the upload stream for them at once, but that would hold up work on other slots.
 *
 * Zeroed, it is empty. Every call needs the GPU's context to be current. */
#ifndef CLIENT_GPU_READERS_H
#define CLIENT_GPU_READERS_H

#include "client/gpu/driver.h"

struct readers {
    struct reader *items;
    size_t count;
    size_t capacity; /* items past `count` keep their events, for the next batch */
};

/* Adding a stream again does nothing. */
CUresult readers_add(struct readers *readers, CUstream stream);

/* Marks the work queued so far on each reader as its last on the slot. */
CUresult readers_finish(struct readers *readers);

/* Makes `stream` wait for that work, and forgets the readers. */
CUresult readers_hand_back(struct readers *readers, CUstream stream);

void readers_free(struct readers *readers);

#endif
