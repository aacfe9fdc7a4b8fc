/* replayd_array to and from Python. Both readers take tuples, which no other thread can change
 * while the library reads the names in them. */
#ifndef CLIENT_PYTHON_NATIVE_ARRAYS_H
#define CLIENT_PYTHON_NATIVE_ARRAYS_H

#include "native.h"

struct arrays {
    replayd_array *items;
    size_t count;
    Py_buffer *views; /* one for each item that has data, to keep that data in place */
    size_t view_count;
};

/* Reads ((name, dtype, shape), ...), or raises and returns false. Free `arrays` either way. */
bool arrays_from_fields(struct arrays *arrays, PyObject *fields);

/* The same for ((name, dtype, value), ...), where a value is a row-major buffer of that dtype. */
bool arrays_from_values(struct arrays *arrays, PyObject *values);

void arrays_free(struct arrays *arrays);

/* (name, dtype, shape) */
PyObject *array_describe(const replayd_array *array);

#endif
