/* LMDB trusts its file. Given a flipped bit in its tree or its list of free pages, it crashes, or
 * writes over pages that are in use. So those are walked before it may write. */
#ifndef SERVER_STORE_TREE_H
#define SERVER_STORE_TREE_H

#include "base/error.h"

struct store;

/* Of a store that nobody is writing to. Each large entry starts with a head of LMDB's too, and to
 * read those takes a seek each: that is done only if `is_thorough`. */
replayd_status tree_check(const struct store *store, bool is_thorough, replayd_error *error);

#endif
