#include "batch.h"

#include "fields.h"
#include "memory.h"

static bool add_array(PyObject *dict, const char *name, struct lease *lease,
                      const replayd_array *array, int device)
{
    PyObject *field = field_describe(array);
    PyObject *pair = field ? Py_BuildValue("NN", field, memory_new(lease, array, device)) : NULL;
    bool added = pair && PyDict_SetItemString(dict, name, pair) == 0;
    Py_XDECREF(pair);
    return added;
}

typedef const replayd_array *field_lister(const replayd_batch *batch, size_t *count);

static PyObject *describe_fields(struct lease *lease, field_lister *list, int device)
{
    size_t count;
    const replayd_array *fields = list(lease->batch, &count);
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < count; i++)
        if (!add_array(dict, fields[i].name, lease, &fields[i], device))
            Py_CLEAR(dict);
    return dict;
}

/* By the names of Batch's attributes. */
static PyObject *describe_info(struct lease *lease, int device)
{
    static const char *const names[] = {
        [REPLAYD_IDS] = "ids",
        [REPLAYD_IS_FIRST] = "is_first",
        [REPLAYD_IS_LAST] = "is_last",
        [REPLAYD_IS_TERMINAL] = "is_terminal",
        [REPLAYD_HAS_ACTION] = "has_action",
        [REPLAYD_DISCOUNT] = "discount",
        [REPLAYD_PROBABILITIES] = "probabilities",
        [REPLAYD_WEIGHTS] = "weights",
    };
    PyObject *dict = PyDict_New();
    for (replayd_info info = 0; dict && info < Py_ARRAY_LENGTH(names); info++) {
        const replayd_array *array = replayd_batch_info(lease->batch, info);
        int place = info == REPLAYD_IDS ? ON_HOST : device;
        if (array && !add_array(dict, names[info], lease, array, place))
            Py_CLEAR(dict);
    }
    return dict;
}

PyObject *batch_describe(replayd_batch *batch)
{
    struct lease *lease = lease_new(batch);
    if (!lease)
        return PyErr_NoMemory();
    int device = replayd_batch_device(batch);
    PyObject *fields = describe_fields(lease, replayd_batch_fields, device);
    PyObject *next = fields ? describe_fields(lease, replayd_batch_next_fields, device) : NULL;
    PyObject *info = next ? describe_info(lease, device) : NULL;
    lease_drop(lease);
    return Py_BuildValue("NNN", fields, next, info);
}
