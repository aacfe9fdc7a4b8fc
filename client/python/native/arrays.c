#include "arrays.h"

#include "errors.h"

/* Fills in `array`'s shape, and its data if there is any, from the last of an entry's three. */
typedef bool content_reader(struct arrays *arrays, replayd_array *array, PyObject *content);

static bool set_rank(replayd_array *array, Py_ssize_t rank)
{
    if (rank > REPLAYD_MAX_RANK) {
        raise_status(REPLAYD_INVALID, "field \"%s\": %zd axes are too many; reshape it",
                     array->name, rank);
        return false;
    }
    array->rank = (int)rank;
    return true;
}

static bool read_shape(struct arrays *Py_UNUSED(arrays), replayd_array *array, PyObject *shape)
{
    Py_ssize_t rank = PyTuple_Size(shape);
    if (rank < 0 || !set_rank(array, rank))
        return false;
    for (int axis = 0; axis < array->rank; axis++) {
        array->shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
        if (PyErr_Occurred())
            return false;
    }
    return true;
}

static bool read_value(struct arrays *arrays, replayd_array *array, PyObject *value)
{
    /* The buffer's format is not asked for: bfloat16 has none. */
    Py_buffer *view = &arrays->views[arrays->view_count];
    if (PyObject_GetBuffer(value, view, PyBUF_ND) < 0)
        return false;
    arrays->view_count++;
    if ((size_t)view->itemsize != replayd_dtype_size(array->dtype)) {
        PyErr_Format(PyExc_TypeError, "field \"%s\": the buffer has another dtype", array->name);
        return false;
    }
    if (!set_rank(array, view->ndim))
        return false;
    for (int axis = 0; axis < array->rank; axis++)
        array->shape[axis] = view->shape[axis];
    array->data = view->buf;
    return true;
}

static bool read_entries(struct arrays *arrays, PyObject *entries, content_reader *read_content)
{
    *arrays = (struct arrays){0};
    Py_ssize_t count = PyTuple_Size(entries);
    if (count < 0)
        return false;
    arrays->count = (size_t)count;
    arrays->items = PyMem_Calloc(arrays->count, sizeof *arrays->items);
    arrays->views = PyMem_Calloc(arrays->count, sizeof *arrays->views);
    if (!arrays->items || !arrays->views) {
        PyErr_NoMemory();
        return false;
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        replayd_array *array = &arrays->items[i];
        int dtype;
        PyObject *content;
        if (!PyArg_ParseTuple(PyTuple_GetItem(entries, i), "siO", &array->name, &dtype, &content))
            return false;
        array->dtype = (replayd_dtype)dtype;
        if (!read_content(arrays, array, content))
            return false;
    }
    return true;
}

bool arrays_from_fields(struct arrays *arrays, PyObject *fields)
{
    return read_entries(arrays, fields, read_shape);
}

bool arrays_from_values(struct arrays *arrays, PyObject *values)
{
    return read_entries(arrays, values, read_value);
}

void arrays_free(struct arrays *arrays)
{
    for (size_t i = 0; i < arrays->view_count; i++)
        PyBuffer_Release(&arrays->views[i]);
    PyMem_Free(arrays->views);
    PyMem_Free(arrays->items);
}

PyObject *array_describe(const replayd_array *array)
{
    PyObject *shape = PyTuple_New(array->rank);
    for (int axis = 0; shape && axis < array->rank; axis++) {
        PyObject *size = PyLong_FromLongLong(array->shape[axis]);
        if (!size || PyTuple_SetItem(shape, axis, size) < 0)
            Py_CLEAR(shape);
    }
    return Py_BuildValue("siN", array->name, (int)array->dtype, shape);
}
