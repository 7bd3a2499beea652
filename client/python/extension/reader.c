/*
 * _core.Reader, the base class of Array. It indexes a mapped array entirely in C. In every other
 * case, including an error, it calls the subclass's _read(), which starts the read again.
 */
#include "client/python/extension/file_object.h"

#include <structmember.h>

#include "client/memory/report.h"

struct reader {
    PyObject_HEAD
    struct name name;
    PyObject *key;
    PyObject *encoded_key;
    char plain;
    bool missed; /* opening needed a request, so the first read is not a hit */
};

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    PyObject *path;
    PyObject *key;

    if (!PyArg_UnpackTuple(arguments, "Array", 2, 2, &path, &key))
        return NULL;

    struct reader *self = (struct reader *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->plain = true;
    self->key = Py_NewRef(key);
    self->encoded_key = key_encode(key);
    if (!self->encoded_key || name_from_python(&self->name, path) < 0)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void destroy(PyObject *object)
{
    struct reader *self = (struct reader *)object;

    name_clear(&self->name);
    Py_XDECREF(self->key);
    Py_XDECREF(self->encoded_key);
    Py_TYPE(self)->tp_free(self);
}

/* Takes over the reference to `owner`. A slice of rows, the common case, makes only one ndarray. */
static PyObject *index_array(struct file_object *owner, const struct view *view,
                             PyArray_Descr *dtype, PyObject *index)
{
    const char *data = view_data(view, &owner->file);
    npy_intp shape[TABLE_MAX_DIMENSIONS];
    npy_intp strides[TABLE_MAX_DIMENSIONS];
    Py_ssize_t start = 0;
    Py_ssize_t stop = 0;
    Py_ssize_t step = 0;

    for (unsigned i = 0; i < view->ndim; i++) {
        shape[i] = view->dimensions[i].length;
        strides[i] = view->dimensions[i].stride;
    }
    if (view->ndim && PySlice_Check(index)) {
        if (PySlice_Unpack(index, &start, &stop, &step) < 0)
            PyErr_Clear();
        else if (step == 1 && (shape[0] = PySlice_AdjustIndices(shape[0], &start, &stop, step)))
            data += start * strides[0];
    }

    PyObject *result =
        array_over(dtype, (int)view->ndim, shape, strides, data, false, (PyObject *)owner);
    if (result && PyArray_ITEMSIZE((PyArrayObject *)result) != view->item_size)
        Py_CLEAR(result);
    if (result && step != 1)
        Py_SETREF(result, PyObject_GetItem(result, index));
    return result;
}

/* May return NULL with no exception. */
static PyObject *read_hot(struct reader *self, PyObject *index)
{
    struct file_object *owner = file_object_new((PyObject *)self, &self->name);
    struct view view;
    bool found = owner && file_find(&owner->file) &&
                 view_lookup(&owner->file, key_text(self->encoded_key), &view);

    PyArray_Descr *dtype = found ? dtype_find(view.dtype) : NULL;
    if (!dtype) {
        Py_XDECREF(owner);
        return NULL;
    }

    PyObject *result = index_array(owner, &view, dtype, index);
    if (result) {
        report_hits(!self->missed);
        self->missed = false;
    }
    return result;
}

static PyObject *subscript(PyObject *object, PyObject *index)
{
    struct reader *self = (struct reader *)object;
    PyObject *result = self->plain ? read_hot(self, index) : NULL;

    if (result || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)))
        return result;
    PyErr_Clear();
    return PyObject_CallMethod(object, "_read", "(O)", index);
}

static PyObject *is_hot(PyObject *object, PyObject *unused)
{
    struct reader *self = (struct reader *)object;
    struct file file = {.name = &self->name};
    struct view view;
    bool hot = file_find(&file) && view_lookup(&file, key_text(self->encoded_key), &view);

    file_close(&file);
    return PyBool_FromLong(hot);
}

static PyObject *open_file(PyObject *object, PyObject *argument)
{
    struct reader *self = (struct reader *)object;
    unsigned flags = (unsigned)PyLong_AsUnsignedLong(argument);

    if (PyErr_Occurred())
        return NULL;

    PyObject *file = file_object_open(file_object_new(object, &self->name), flags);
    if (file && ((struct file_object *)file)->file.missed)
        self->missed = true;
    return file;
}

static PyObject *get_path(PyObject *self, void *unused)
{
    return PyUnicode_DecodeFSDefault(((struct reader *)self)->name.path);
}

static PyMethodDef methods[] = {
    {"_is_hot", is_hot, METH_NOARGS, NULL},
    {"_open", open_file, METH_O, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"_key", T_OBJECT, offsetof(struct reader, key), READONLY, NULL},
    {"_plain", T_BOOL, offsetof(struct reader, plain), 0, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "path", .get = get_path, .doc = "The file's absolute path."},
    {0},
};

PyTypeObject reader_type = {
    .ob_base = STATIC_TYPE,
    .tp_name = "featurecache._core.Reader",
    .tp_basicsize = sizeof(struct reader),
    .tp_flags = Py_TPFLAGS_BASETYPE,
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_as_mapping = &(PyMappingMethods){.mp_subscript = subscript},
    .tp_methods = methods,
    .tp_members = members,
    .tp_getset = properties,
};
