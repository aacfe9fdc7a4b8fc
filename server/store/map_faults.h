/* The last resort for a data file that is cut short, unreadable or broken under LMDB's hands. Such
 * a fault cannot be returned from, but it can end the process with a message instead of a crash. */
#ifndef SERVER_STORE_MAP_FAULTS_H
#define SERVER_STORE_MAP_FAULTS_H

/* From now on, SIGBUS is put down to the store in `path`. Call before threads start. */
void map_faults_watch(const char *path);

_Noreturn void map_faults_raise(void);

#endif
