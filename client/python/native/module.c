#include "native.h"

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "replayd._native",
    .m_size = -1,
};

static bool add_constant(PyObject *module, const char *name, PyObject *value)
{
    bool added = PyModule_AddObjectRef(module, name, value) == 0;
    Py_XDECREF(value);
    return added;
}

/* The dtypes' numbers by name, read from the library so that Python keeps no list of its own. */
static PyObject *dtype_codes(void)
{
    PyObject *codes = PyDict_New();
    for (replayd_dtype dtype = REPLAYD_BOOL; codes && replayd_dtype_name(dtype); dtype++) {
        PyObject *code = PyLong_FromLong(dtype);
        if (!code || PyDict_SetItemString(codes, replayd_dtype_name(dtype), code) < 0)
            Py_CLEAR(codes);
        Py_XDECREF(code);
    }
    return codes;
}

#define ADD_NUMBER(module, name) add_constant(module, #name, PyLong_FromLongLong(REPLAYD_##name))

static bool add_constants(PyObject *module)
{
    return add_constant(module, "VERSION", PyUnicode_FromString(replayd_version())) &&
           add_constant(module, "DTYPES", dtype_codes()) && ADD_NUMBER(module, UNSET) &&
           ADD_NUMBER(module, UNLIMITED) && ADD_NUMBER(module, COMPRESSION_AUTO) &&
           ADD_NUMBER(module, COMPRESSION_BEST) && ADD_NUMBER(module, COMPRESSION_FAST) &&
           ADD_NUMBER(module, TERMINATED) && ADD_NUMBER(module, TRUNCATED);
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && add_constants(module) && handle_register(module) && memory_register(module) &&
        client_register(module) && table_register(module) && writer_register(module) &&
        sampler_register(module))
        return module;
    Py_XDECREF(module);
    return NULL;
}
