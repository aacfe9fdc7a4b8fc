#include "fields.h"
#include "handle.h"
#include "memory.h"

static replayd_status close_sampler(void *sampler, replayd_error *Py_UNUSED(error))
{
    replayd_sampler_close(sampler);
    return REPLAYD_OK;
}

static const struct handle_kind sampler_kind = {.name = "sampler", .close = close_sampler};

/* The strings in `tuple`, which keeps them; free the list alone. */
static const char **borrow_names(PyObject *tuple, size_t *count)
{
    Py_ssize_t size = PyTuple_Size(tuple);
    if (size < 0)
        return NULL;
    *count = (size_t)size;
    const char **names = PyMem_Calloc(*count, sizeof *names);
    if (!names)
        return (const char **)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < size; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "s", &names[i])) {
            PyMem_Free(names);
            return NULL;
        }
    }
    return names;
}

static PyObject *open_sampler(PyObject *table_handle, const replayd_sampler_options *options)
{
    struct call call;
    replayd_sampler *sampler;
    replayd_table *table = call_begin_on(&call, table_handle, &table_kind);
    if (!table || !call_end(&call, replayd_sampler_open(table, options, &sampler, &call.error)))
        return NULL;
    return handle_new(&sampler_kind, sampler);
}

static PyObject *sampler_open(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {
        "",       "batch_size", "length", "cross_episodes", "seed", "fields",
        "device", "prefetch",   "slots",  "timeout",        NULL,
    };
    replayd_sampler_options options = REPLAYD_SAMPLER_OPTIONS_INIT;
    PyObject *table, *seed, *fields;
    int cross_episodes;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OLLpOOzLLd", names, &table,
                                     &options.batch_size, &options.length, &cross_episodes, &seed,
                                     &fields, &options.device, &options.prefetch, &options.slots,
                                     &options.timeout_seconds))
        return NULL;
    options.cross_episodes = cross_episodes;
    options.seeded = seed != Py_None;
    if (options.seeded && !PyArg_Parse(seed, "K", &options.seed))
        return NULL;
    if (fields == Py_None)
        return open_sampler(table, &options);

    const char **field_names = borrow_names(fields, &options.field_count);
    options.fields = field_names;
    PyObject *sampler = field_names ? open_sampler(table, &options) : NULL;
    PyMem_Free(field_names);
    return sampler;
}

/* ((name, dtype, shape), memory) */
static PyObject *describe(struct lease *lease, const replayd_array *array, int device)
{
    return Py_BuildValue("NN", field_describe(array), memory_new(lease, array, device));
}

static PyObject *describe_fields(struct lease *lease, int device)
{
    size_t count;
    const replayd_array *fields = replayd_batch_fields(lease->batch, &count);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *field = describe(lease, &fields[i], device);
        if (!field || PyList_SetItem(list, (Py_ssize_t)i, field) < 0)
            Py_CLEAR(list);
    }
    return list;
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
    };
    PyObject *dict = PyDict_New();
    for (replayd_info info = 0; dict && info < Py_ARRAY_LENGTH(names); info++) {
        PyObject *array = describe(lease, replayd_batch_info(lease->batch, info),
                                   info == REPLAYD_IDS ? ON_HOST : device);
        if (!array || PyDict_SetItemString(dict, names[info], array) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(array);
    }
    return dict;
}

static PyObject *sampler_next(PyObject *Py_UNUSED(module), PyObject *handle)
{
    struct call call;
    replayd_batch *batch;
    replayd_sampler *sampler = call_begin_on(&call, handle, &sampler_kind);
    if (!sampler ||
        !call_end(&call, replayd_sampler_next(sampler, DEFAULT_STREAM, &batch, &call.error)))
        return NULL;

    struct lease *lease = lease_new(batch);
    if (!lease)
        return PyErr_NoMemory();
    int device = replayd_batch_device(batch);
    PyObject *fields = describe_fields(lease, device);
    PyObject *info = fields ? describe_info(lease, device) : NULL;
    lease_drop(lease);
    return Py_BuildValue("NN", fields, info);
}

bool sampler_register(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"sampler_open", KEYWORD_FUNCTION(sampler_open), METH_VARARGS | METH_KEYWORDS},
        {"sampler_next", sampler_next, METH_O},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
