/* Lists of field names, from Python's tuples. */
#ifndef CLIENT_PYTHON_NATIVE_NAMES_H
#define CLIENT_PYTHON_NATIVE_NAMES_H

#include "native.h"

/* An "O&" converter from a tuple, which keeps the strings, to an unset replayd_names. None leaves
 * it unset. Free it whatever the result. */
int names_read(PyObject *tuple, void *names);

/* A new list. */
PyObject *names_list(replayd_names names);

void names_free(replayd_names names);

#endif
