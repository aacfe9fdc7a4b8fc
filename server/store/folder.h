/* The store's folder: owning it, and the room that its filesystem has. */
#ifndef SERVER_STORE_FOLDER_H
#define SERVER_STORE_FOLDER_H

#include "base/error.h"

struct folder {
    const char *path;
    int descriptor; /* holds the lock; -1 when closed */
};

/* Creates the folder and its parents if need be, and locks it: LMDB itself would let a second
 * server write to the same store. */
replayd_status folder_open(struct folder *folder, const char *path, replayd_error *error);
void folder_close(struct folder *folder);

/* Deletes the store's files, and the folder if nothing else is in it. */
void folder_remove(const struct folder *folder);

uint64_t folder_data_bytes(const struct folder *folder);
uint64_t folder_free_bytes(const struct folder *folder);
bool folder_is_in_ram(const struct folder *folder);

#endif
