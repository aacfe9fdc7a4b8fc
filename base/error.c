#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

void error_format(replayd_error *error, const char *format, ...)
{
    if (!error)
        return;
    char message[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    text_make_printable(message);
    memcpy(error->message, message, strlen(message) + 1);
}

void invariant_broken(const char *condition, const char *file, int line)
{
    fprintf(stderr, "replayd: a bug: `%s` does not hold at %s:%d\n", condition, file, line);
    abort();
}
