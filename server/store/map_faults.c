#include "server/store/map_faults.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

static char message[1024]; /* made ahead, as a signal handler may not format */

void map_faults_raise(void)
{
    ssize_t written = write(STDERR_FILENO, message, strlen(message));
    (void)written;
    _exit(EXIT_FAILURE);
}

static void on_signal(int number)
{
    (void)number;
    map_faults_raise();
}

void map_faults_watch(const char *path)
{
    snprintf(message, sizeof message - 1,
             "replayd: error: the store in \"%.512s\" is truncated or damaged, or its disk is "
             "failing; copy it again, or restore a snapshot",
             path);
    text_make_printable(message);
    memcpy(message + strlen(message), "\n", sizeof "\n");
    sigaction(SIGBUS, &(struct sigaction){.sa_handler = on_signal}, NULL);
}
