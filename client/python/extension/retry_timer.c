/*
 * _core.RetryTimer gives a retry loop in Python the backoff, the "still waiting" message and the
 * timeout of client/call.h.
 */
#include "client/python/extension/extension.h"

#include "proto/clock.h"

struct retry_timer {
    PyObject_HEAD
    struct released_call released;
    struct lost_versions lost;
};

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    unsigned flags = 0;

    if (!PyArg_ParseTuple(arguments, "|I", &flags))
        return NULL;

    struct retry_timer *self = (struct retry_timer *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    released_call_init(&self->released, flags, Py_None);
    self->released.call.reached = true;
    self->released.call.since = clock_now();
    return (PyObject *)self;
}

static PyObject *pause_after(PyObject *self, PyObject *cause)
{
    struct released_call *released = &((struct retry_timer *)self)->released;
    PyObject *text = PyUnicode_AsEncodedString(cause, "utf-8", "backslashreplace");

    if (!text)
        return NULL;
    error_set(&released->call.error, -EHOSTDOWN, "%s", PyBytes_AS_STRING(text));
    Py_DECREF(text);
    if (released_call_end(released, call_pause(released_call_begin(released))) < 0)
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *count_lost_version(PyObject *self, PyObject *arguments)
{
    struct retry_timer *timer = (struct retry_timer *)self;
    PyObject *path;
    unsigned long long size;
    long long mtime_ns;

    if (!PyArg_ParseTuple(arguments, "O&KL", PyUnicode_FSConverter, &path, &size, &mtime_ns))
        return NULL;

    struct call *call = released_call_begin(&timer->released);
    call->subject = PyBytes_AS_STRING(path);
    int status = call_count_lost_version(call, &timer->lost, size, mtime_ns);
    status = released_call_end(&timer->released, status);
    call->subject = NULL;
    Py_DECREF(path);
    if (status < 0)
        return NULL;
    Py_RETURN_NONE;
}

PyTypeObject retry_timer_type = {
    .ob_base = STATIC_TYPE,
    .tp_name = "featurecache._core.RetryTimer",
    .tp_basicsize = sizeof(struct retry_timer),
    .tp_new = create,
    .tp_methods = (PyMethodDef[]){{"pause", pause_after, METH_O, NULL},
                                  {"count_lost_version", count_lost_version, METH_VARARGS, NULL},
                                  {0}},
};
