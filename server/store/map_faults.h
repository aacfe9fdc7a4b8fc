/* LMDB trusts its file. Given a flipped bit in its tree or its list of free pages, it crashes, or
 * writes over pages that are in use. So those are walked before it may write; and a fault that
 * comes all the same, which cannot be returned from, ends the process with a message. */
#ifndef SERVER_STORE_MAP_FAULTS_H
#define SERVER_STORE_MAP_FAULTS_H

#include "base/error.h"

struct store;

/* From now on, any bad access is put down to the store in `path`. Call before threads start. */
void map_faults_watch(const char *path);

/* From now on only SIGBUS is: the file can still be cut short, or become unreadable. */
void map_faults_trust_tree(void);

_Noreturn void map_faults_raise(void);

/* Walks the tree of a store that nobody is writing to. Each large entry starts with a head of
 * LMDB's too, and to read those takes a seek each: that is done only if `is_thorough`. */
replayd_status map_faults_search(const struct store *store, bool is_thorough, replayd_error *error);

#endif
