/* The library's statuses as the exceptions of replayd._errors. */
#ifndef CLIENT_PYTHON_NATIVE_ERRORS_H
#define CLIENT_PYTHON_NATIVE_ERRORS_H

#include "native.h"

/* Raises the exception for `status`, with a message formatted as by PyErr_Format. Returns NULL. */
void *raise_status(replayd_status status, const char *format, ...);

#endif
