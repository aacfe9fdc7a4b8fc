#include "handle.h"

static replayd_status close_client(void *client, replayd_error *Py_UNUSED(error))
{
    replayd_client_close(client);
    return REPLAYD_OK;
}

const struct handle_kind client_kind = {.name = "client", .close = close_client};

static PyObject *client_open(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    replayd_client_options options = REPLAYD_CLIENT_OPTIONS_INIT;
    Py_ssize_t unused_length; /* paths come as bytes, which only "z#" takes */
    PyObject *timeout;
    if (!PyArg_ParseTuple(arguments, "z#z#OL", &options.endpoint, &unused_length, &options.dir,
                          &unused_length, &timeout, &options.threads))
        return NULL;
    if (timeout != Py_None) {
        options.connect_timeout_seconds = options.timeout_seconds = PyFloat_AsDouble(timeout);
        if (PyErr_Occurred())
            return NULL;
    }
    options.interrupted = call_interrupted;

    struct call call;
    replayd_client *client;
    call_begin(&call);
    if (!call_end(&call, replayd_client_open(&options, &client, &call.error)))
        return NULL;
    PyObject *handle = handle_new(&client_kind, client);
    if (!handle)
        return NULL;
    return Py_BuildValue("NN", handle, PyUnicode_DecodeFSDefault(replayd_client_endpoint(client)));
}

bool client_register(PyObject *module)
{
    static PyMethodDef functions[] = {{"client_open", client_open, METH_VARARGS}, {NULL}};
    return PyModule_AddFunctions(module, functions) == 0;
}
