/* What the kernel says of a process. */
#ifndef TESTS_SUPPORT_PROCESS_H
#define TESTS_SUPPORT_PROCESS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

int64_t process_descriptors(pid_t pid);

/* A line of /proc/PID/status that is in kB, such as "VmHWM" or "RssAnon". */
int64_t process_bytes(pid_t pid, const char *name);

double process_cpu_seconds(pid_t pid);

/* It still has to be waited for. */
bool process_has_ended(pid_t child);

#endif
