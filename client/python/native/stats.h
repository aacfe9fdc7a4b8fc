/* The two parts of replayd_stats, each as a dict by the members' names. */
#ifndef CLIENT_PYTHON_NATIVE_STATS_H
#define CLIENT_PYTHON_NATIVE_STATS_H

#include "native.h"

PyObject *stats_of_table(const replayd_stats *stats);
PyObject *stats_of_server(const replayd_stats *stats);

#endif
