/* A step's values as the arrays that a writer takes: the hot path of `append`.
 *
 * Arrays that already have their field's dtype, and numbers that plainly fit it, are taken here.
 * All else goes to Python to be converted or refused, which costs more than a whole append. */
#ifndef CLIENT_PYTHON_NATIVE_STEP_H
#define CLIENT_PYTHON_NATIVE_STEP_H

#include "native.h"

struct step {
    replayd_array *arrays;
    size_t count;
    struct storage *storage; /* for each array, what keeps its data in place */
};

/* Looks up NumPy's types, once. On failure raises and returns false. */
bool step_prepare(void);

/* `leaves`   ((name, value), ...), which must outlive `step`
 * `dtypes`   {name: (code, numpy.dtype)}
 * `convert`  takes (name, value) and returns (code, row-major array)
 *
 * On failure raises and returns false. Free `step` either way. */
bool step_read(struct step *step, PyObject *leaves, PyObject *dtypes, PyObject *convert);

void step_free(struct step *step);

#endif
