/* One array of a batch as a Python object: a buffer on the host, a DLPack source on a GPU. */
#ifndef CLIENT_PYTHON_NATIVE_MEMORY_H
#define CLIENT_PYTHON_NATIVE_MEMORY_H

#include "native.h"

#include "lease.h"

#define ON_HOST (-1)

/* `array` belongs to the leased batch. `device` is a GPU's ordinal, or ON_HOST. */
PyObject *memory_new(struct lease *lease, const replayd_array *array, int device);

#endif
