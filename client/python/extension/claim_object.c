/* _core.Claim: client/read/claim.h for Python. */
#include "client/python/extension/extension.h"

#include "client/python/extension/convert.h"
#include "client/python/extension/errors.h"
#include "client/python/extension/file_object.h"
#include "client/read/claim.h"

struct claim_object {
    PyObject_HEAD
    struct name name;
    struct claim claim;
    PyObject *cancelled;
    bool is_closed;
    bool is_storing; /* a thread is using the claim without the GIL */
};

static int acquire(struct claim_object *self, PyObject *name, bool wait)
{
    struct released_call released;

    if (!PyTuple_Check(name)) {
        PyErr_SetString(PyExc_TypeError, "a claim needs a tuple of a path and a tag");
        return -1;
    }
    if (name_from_python(&self->name, name) < 0)
        return -1;
    released_call_init(&released, 0, self->cancelled);
    return released_call_end(&released,
                             claim_acquire(&self->claim, wait, released_call_begin(&released)));
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"", "wait", "cancelled", NULL};
    PyObject *cancelled = Py_None;
    PyObject *name;
    int wait;

    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "Op|O", names, &name, &wait, &cancelled))
        return NULL;

    struct claim_object *self = (struct claim_object *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->claim.name = &self->name;
    self->cancelled = Py_NewRef(cancelled);
    if (acquire(self, name, wait) < 0)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void destroy(PyObject *object)
{
    struct claim_object *self = (struct claim_object *)object;

    claim_drop(&self->claim);
    name_clear(&self->name);
    Py_DECREF(self->cancelled);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *close_claim(PyObject *object, PyObject *unused)
{
    struct claim_object *self = (struct claim_object *)object;

    if (self->is_storing)
        return PyErr_Format(PyExc_RuntimeError, "another thread is storing this claim's result");
    if (!self->is_closed) {
        self->is_closed = true;
        PyThreadState *thread = PyEval_SaveThread();
        claim_release(&self->claim);
        PyEval_RestoreThread(thread);
        Py_SETREF(self->cancelled, Py_NewRef(Py_None));
    }
    Py_RETURN_NONE;
}

static PyObject *store_bytes(struct claim_object *self, const struct file_version *source,
                             const Py_buffer *data)
{
    struct released_call released;

    if (self->is_closed || self->is_storing)
        return PyErr_Format(PyExc_ValueError, "the claim is closed, or in use by another thread");

    struct file_object *result = file_object_new((PyObject *)self, &self->name);
    if (!result)
        return NULL;
    self->is_storing = true;
    released_call_init(&released, 0, self->cancelled);
    int status = claim_store(&self->claim, source, data->buf, (size_t)data->len, &result->file,
                             released_call_begin(&released));
    if (released_call_end(&released, status) < 0)
        Py_CLEAR(result);
    self->is_storing = false;
    return (PyObject *)result;
}

static PyObject *store(PyObject *self, PyObject *arguments)
{
    struct file_version source;
    Py_buffer data;

    if (!PyArg_ParseTuple(arguments, "(kkkll)y*", &source.id.volume, &source.id.inode, &source.size,
                          &source.mtime_ns, &source.ctime_ns, &data))
        return NULL;

    PyObject *result = store_bytes((struct claim_object *)self, &source, &data);
    PyBuffer_Release(&data);
    return result;
}

static PyObject *enter(PyObject *self, PyObject *unused)
{
    return Py_NewRef(self);
}

static PyObject *get_state(PyObject *self, void *unused)
{
    static const char *const states[] = {
        [WIRE_CLAIM_GRANTED] = "granted", [WIRE_CLAIM_DONE] = "done", [WIRE_CLAIM_BUSY] = "busy"};

    return PyUnicode_FromString(states[((struct claim_object *)self)->claim.state]);
}

static PyMethodDef methods[] = {
    {"__enter__", enter, METH_NOARGS, NULL},
    {"__exit__", close_claim, METH_VARARGS, NULL},
    {"close", close_claim, METH_NOARGS, NULL},
    {"store", store, METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "state", .get = get_state},
    {0},
};

PyTypeObject claim_type = {
    .ob_base = STATIC_TYPE,
    .tp_name = "featurecache._core.Claim",
    .tp_basicsize = sizeof(struct claim_object),
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_methods = methods,
    .tp_getset = properties,
};
