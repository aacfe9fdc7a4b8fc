/* Descriptions of fields, as replayd_array and as Python's (name, dtype code, shape). */
#ifndef CLIENT_PYTHON_NATIVE_FIELDS_H
#define CLIENT_PYTHON_NATIVE_FIELDS_H

#include "native.h"

/* An "O&" converter from a tuple of them, which keeps the names, to the `fields` of a table's
 * options. None leaves those unset. Free them with PyMem_Free whatever the result. */
int fields_read(PyObject *tuple, void *table_options);

PyObject *field_describe(const replayd_array *field);

/* Raises and returns false if replayd_array has no room for that many axes. */
bool field_set_rank(replayd_array *field, Py_ssize_t rank);

#endif
