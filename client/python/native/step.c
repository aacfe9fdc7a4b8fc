#include "step.h"

#include "fields.h"
#include "scalar.h"

struct storage {
    Py_buffer view;
    union scalar scalar;
};

static struct {
    PyTypeObject *array, *scalar, *integer;
    PyObject *dtype_attribute;
} numpy;

static bool take_buffer(replayd_array *array, struct storage *storage, PyObject *value)
{
    /* The buffer's format is not asked for: bfloat16 has none. */
    Py_buffer *view = &storage->view;
    if (PyObject_GetBuffer(value, view, PyBUF_ND) < 0)
        return false;
    if (!field_set_rank(array, view->ndim)) {
        PyBuffer_Release(view);
        return false;
    }
    for (int axis = 0; axis < array->rank; axis++)
        array->shape[axis] = view->shape[axis];
    array->data = view->buf;
    return true;
}

static bool has_dtype(PyObject *value, PyObject *dtype)
{
    if (!Py_IS_TYPE(value, numpy.array) && !PyObject_TypeCheck(value, numpy.scalar))
        return false;
    PyObject *own = PyObject_GetAttr(value, numpy.dtype_attribute);
    bool same = own && PyObject_RichCompareBool(own, dtype, Py_EQ) == 1;
    Py_XDECREF(own);
    return same;
}

/* False if the value needs converting, perhaps with an exception set that is of no interest. */
static bool take_as_it_is(replayd_array *array, struct storage *storage, PyObject *value,
                          PyObject *field)
{
    array->dtype = (replayd_dtype)PyLong_AsLong(PyTuple_GetItem(field, 0));
    array->data = &storage->scalar;
    if (PyFloat_Check(value))
        return scalar_from_double(&storage->scalar, array->dtype, PyFloat_AsDouble(value));
    if (PyLong_Check(value) || PyObject_TypeCheck(value, numpy.integer)) {
        int64_t number = PyLong_AsLongLong(value);
        return !PyErr_Occurred() && scalar_from_integer(&storage->scalar, array->dtype, number);
    }
    return has_dtype(value, PyTuple_GetItem(field, 1)) && take_buffer(array, storage, value);
}

static bool take_converted(replayd_array *array, struct storage *storage, PyObject *leaf,
                           PyObject *convert)
{
    PyObject *result = PyObject_CallObject(convert, leaf), *converted;
    int code;
    bool taken = result && PyArg_ParseTuple(result, "iO", &code, &converted) &&
                 take_buffer(array, storage, converted);
    if (taken)
        array->dtype = (replayd_dtype)code;
    Py_XDECREF(result);
    return taken;
}

static bool take_leaf(replayd_array *array, struct storage *storage, PyObject *leaf,
                      PyObject *dtypes, PyObject *convert)
{
    PyObject *name, *value;
    if (!PyArg_UnpackTuple(leaf, "leaf", 2, 2, &name, &value))
        return false;
    array->name = PyUnicode_AsUTF8AndSize(name, NULL);
    if (!array->name)
        return false;
    PyObject *field = PyDict_GetItem(dtypes, name);
    if (field && take_as_it_is(array, storage, value, field))
        return true;
    PyErr_Clear();
    return take_converted(array, storage, leaf, convert);
}

bool step_read(struct step *step, PyObject *leaves, PyObject *dtypes, PyObject *convert)
{
    *step = (struct step){0};
    Py_ssize_t count = PyTuple_Size(leaves);
    if (count < 0)
        return false;
    step->arrays = PyMem_Calloc((size_t)count, sizeof *step->arrays);
    step->storage = PyMem_Calloc((size_t)count, sizeof *step->storage);
    if (!step->arrays || !step->storage) {
        PyErr_NoMemory();
        return false;
    }
    for (Py_ssize_t i = 0; i < count; i++, step->count++)
        if (!take_leaf(&step->arrays[i], &step->storage[i], PyTuple_GetItem(leaves, i), dtypes,
                       convert))
            return false;
    return true;
}

void step_free(struct step *step)
{
    for (size_t i = 0; i < step->count; i++)
        PyBuffer_Release(&step->storage[i].view);
    PyMem_Free(step->storage);
    PyMem_Free(step->arrays);
}

static bool find_type(PyObject *module, const char *name, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyObject_GetAttrString(module, name);
    return *type != NULL;
}

bool step_prepare(void)
{
    numpy.dtype_attribute = PyUnicode_InternFromString("dtype");
    PyObject *module = numpy.dtype_attribute ? PyImport_ImportModule("numpy") : NULL;
    bool found = module && find_type(module, "ndarray", &numpy.array) &&
                 find_type(module, "generic", &numpy.scalar) &&
                 find_type(module, "integer", &numpy.integer);
    Py_XDECREF(module);
    return found;
}
