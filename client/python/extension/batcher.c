/*
 * _core.Batcher: makes batch after batch of one kind, each in one call from Python. Checking the
 * options and describing the batch in Python takes as long as copying a small one.
 */
#include "client/python/extension/buffer_pool.h"
#include "client/python/extension/clip_set.h"

struct batcher {
    PyObject_HEAD
    PyObject *arguments; /* the fields below borrow from these */
    PyObject *set;
    PyObject *pool;
    PyArray_Descr *dtype;
    int64_t row[TABLE_MAX_DIMENSIONS];
    int row_ndim;
    int time_axis;
    enum fc_pad pad;
    Py_ssize_t column_count;
    struct gather_column *columns;
    Py_ssize_t *offsets;
};

static int parse(struct batcher *self, PyObject *arguments)
{
    PyObject *row;
    PyObject *columns;

    if (!PyArg_ParseTuple(arguments, "O!O!O!OiO!i", &clip_set_type, &self->set, &buffer_pool_type,
                          &self->pool, &PyArrayDescr_Type, &self->dtype, &row, &self->time_axis,
                          &PyTuple_Type, &columns, &self->pad) ||
        (self->row_ndim = shape_from_python(row, self->row)) < 0)
        return -1;

    self->column_count = PyTuple_GET_SIZE(columns);
    self->columns = PyMem_New(struct gather_column, self->column_count);
    self->offsets = PyMem_New(Py_ssize_t, self->column_count);
    if (!self->columns || !self->offsets) {
        PyErr_NoMemory();
        return -1;
    }
    for (Py_ssize_t i = 0; i < self->column_count; i++)
        if (column_from_python(PyTuple_GET_ITEM(columns, i), &self->columns[i], &self->offsets[i]) <
            0)
            return -1;
    return 0;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    struct batcher *self = (struct batcher *)type->tp_alloc(type, 0);

    if (!self)
        return NULL;
    self->arguments = Py_NewRef(arguments);
    if (parse(self, arguments) < 0)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void destroy(PyObject *object)
{
    struct batcher *self = (struct batcher *)object;

    PyMem_Free(self->columns);
    PyMem_Free(self->offsets);
    Py_DECREF(self->arguments);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *take_batch(const struct batcher *self, int64_t count, int64_t length)
{
    int64_t shape[2 + TABLE_MAX_DIMENSIONS] = {count};

    shape[1 + self->time_axis] = length;
    for (int i = 0; i < self->row_ndim; i++)
        shape[1 + i + (i >= self->time_axis)] = self->row[i];
    return buffer_pool_take(self->pool, self->dtype, 2 + self->row_ndim, shape);
}

/* Other threads may be using the same Batcher, so the columns are copied. */
static int fill(const struct batcher *self, const struct clip_choice *choice, const int64_t *start,
                struct gather gather, char *batch)
{
    struct gather_column *columns = PyMem_New(struct gather_column, self->column_count);
    struct released_call released;

    if (!columns) {
        PyErr_NoMemory();
        return -1;
    }
    for (Py_ssize_t i = 0; i < self->column_count; i++) {
        columns[i] = self->columns[i];
        columns[i].to = batch + self->offsets[i];
    }
    gather.columns = columns;
    gather.column_count = (size_t)self->column_count;
    gather.pad = self->pad;
    released_call_init(&released, 0, Py_None);

    int status =
        clips_gather(clips_of(self->set), choice, start, &gather, released_call_begin(&released));
    status = released_call_end(&released, status);
    PyMem_Free(columns);
    return status;
}

/* The size of a one-dimensional array of int64, or -1. */
static npy_intp size_of_vector(PyObject *object)
{
    PyArrayObject *array = (PyArrayObject *)object;

    return is_int64_array(object) && PyArray_NDIM(array) == 1 ? PyArray_DIM(array, 0) : -1;
}

/* An int from 1 to INT_MAX, or -1. */
static long positive(PyObject *object)
{
    int overflow;
    long value = PyLong_CheckExact(object) ? PyLong_AsLongAndOverflow(object, &overflow) : -1;

    return value > 0 && value <= INT_MAX ? value : -1;
}

static PyObject *gather(PyObject *object, PyObject *const *arguments, Py_ssize_t argument_count)
{
    const struct batcher *self = (struct batcher *)object;

    if (argument_count != 4)
        return PyErr_Format(PyExc_TypeError, "expected index, start, length and threads");

    npy_intp count = size_of_vector(arguments[0]);
    long length = positive(arguments[2]);
    long threads = arguments[3] == Py_None ? 0 : positive(arguments[3]);
    if (count < 0 || size_of_vector(arguments[1]) != count || length < 0 || threads < 0)
        Py_RETURN_NONE;

    struct clip_choice choice = {.index = PyArray_DATA((PyArrayObject *)arguments[0]),
                                 .count = (size_t)count};
    PyObject *batch = take_batch(self, count, length);
    PyObject *mask = batch ? PyArray_SimpleNew(2, ((npy_intp[]){count, length}), NPY_BOOL) : NULL;
    PyObject *pair = NULL;
    if (mask && fill(self, &choice, PyArray_DATA((PyArrayObject *)arguments[1]),
                     (struct gather){.length = length,
                                     .mask = PyArray_DATA((PyArrayObject *)mask),
                                     .threads = (unsigned)threads},
                     PyArray_BYTES((PyArrayObject *)batch)) == 0)
        pair = PyTuple_Pack(2, batch, mask);
    Py_XDECREF(mask);
    Py_XDECREF(batch);
    return pair;
}

PyTypeObject batcher_type = {
    .ob_base = STATIC_TYPE,
    .tp_name = "featurecache._core.Batcher",
    .tp_basicsize = sizeof(struct batcher),
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_methods =
        (PyMethodDef[]){{"gather", (PyCFunction)(void (*)(void))gather, METH_FASTCALL, NULL}, {0}},
};
