/* A batch of the library as the parts from which Python builds its own. */
#ifndef CLIENT_PYTHON_NATIVE_BATCH_H
#define CLIENT_PYTHON_NATIVE_BATCH_H

#include "native.h"

/* (fields, next fields, info): dicts of arrays, each as ((name, dtype, shape), memory). Takes
 * `batch` over, even on failure. */
PyObject *batch_describe(replayd_batch *batch);

#endif
