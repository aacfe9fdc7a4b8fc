/* GPU arrays as DLPack capsules, which is how PyTorch, JAX and CuPy take memory without a copy. */
#ifndef CLIENT_PYTHON_NATIVE_DLPACK_H
#define CLIENT_PYTHON_NATIVE_DLPACK_H

#include "native.h"

#include "lease.h"

/* The tensor holds `lease` until its deleter runs. JAX takes only the unversioned kind. */
PyObject *dlpack_capsule(struct lease *lease, const replayd_array *array, int device,
                         bool versioned);

#endif
