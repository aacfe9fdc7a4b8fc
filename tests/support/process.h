/* What the kernel says that a running process uses. */
#ifndef TESTS_SUPPORT_PROCESS_H
#define TESTS_SUPPORT_PROCESS_H

#include <stdint.h>
#include <sys/types.h>

int64_t process_descriptors(pid_t pid);

/* A line of /proc/PID/status that is in kB, such as "VmHWM" or "RssAnon". */
int64_t process_bytes(pid_t pid, const char *name);

double process_cpu_seconds(pid_t pid);

#endif
