/* _core.Connection, for control messages. One thread uses it at a time. */
#include "client/python/extension/extension.h"

#include "client/connection/control.h"

struct connection {
    PyObject_HEAD
    struct link *link;
};

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    struct released_call released;
    unsigned flags = 0;

    if (!PyArg_ParseTuple(arguments, "|I", &flags))
        return NULL;

    struct connection *self = (struct connection *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    released_call_init(&released, flags, Py_None);
    if (released_call_end(&released, control_connect(&self->link, released_call_begin(&released))))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *close_link(PyObject *object, PyObject *unused)
{
    struct connection *self = (struct connection *)object;

    link_close(self->link);
    self->link = NULL;
    Py_RETURN_NONE;
}

static void destroy(PyObject *self)
{
    link_close(((struct connection *)self)->link);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *control(PyObject *self, PyObject *argument)
{
    struct link *link = ((struct connection *)self)->link;
    const char *request = PyUnicode_AsUTF8(argument);
    struct released_call released;
    char *reply;

    if (!request)
        return NULL;
    if (!link)
        return PyErr_Format(PyExc_ValueError, "the connection is closed");
    released_call_init(&released, 0, Py_None);
    int status = control_ask(link, request, &reply, released_call_begin(&released));
    if (released_call_end(&released, status) < 0)
        return NULL;

    PyObject *text = PyUnicode_FromString(reply);
    free(reply);
    return text;
}

static PyMethodDef methods[] = {
    {"close", close_link, METH_NOARGS, NULL},
    {"control", control, METH_O, NULL},
    {0},
};

PyTypeObject connection_type = {
    .ob_base = STATIC_TYPE,
    .tp_name = "featurecache._core.Connection",
    .tp_basicsize = sizeof(struct connection),
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_methods = methods,
};
