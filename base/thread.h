/* Threads, and the monotonic clock that their waits use. */
#ifndef BASE_THREAD_H
#define BASE_THREAD_H

#include <pthread.h>

#include "base/error.h"

/* Seconds since some fixed moment. */
double clock_now(void);

/* A clock that stands still while the calling thread runs. */
double clock_off_core(void);

/* Starts a thread with signals blocked, so that signals reach the program's own threads. */
replayd_status thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                            void *argument, replayd_error *error);

/* Keeps this thread, when woken, from taking the core of the thread that woke it. Its share of the
 * CPU stays the same. */
void thread_defer_to_others(void);

/* The cores that this process may run on. */
unsigned thread_cores(void);

/* Makes a condition that condition_wait_until can use. */
void condition_init(pthread_cond_t *condition);

/* Like pthread_cond_wait, but returns by `deadline`, on clock_now's scale, at the latest. */
void condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, double deadline);

#endif
