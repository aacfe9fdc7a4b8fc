/* A batch of the library as the parts from which Python builds its own. */
#ifndef CLIENT_PYTHON_NATIVE_BATCH_H
#define CLIENT_PYTHON_NATIVE_BATCH_H

#include "native.h"

/* A list with a Memory for each of its arrays. Takes `batch` over, even on failure. */
PyObject *batch_memories(replayd_batch *batch);

#endif
