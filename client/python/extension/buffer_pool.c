/*
 * _core.BufferPool: memory for batches. The page faults of a new 35 MB buffer take several times as
 * long as filling it, so buffers are reused. A buffer is the base object of its ndarray, and so of
 * every view and tensor made from that array. It returns to the pool only when Python destroys it.
 * The GIL protects the pool.
 */
#include "client/python/extension/buffer_pool.h"

#include "proto/buffer.h"

enum {
    MAX_IDLE = 8,
    MAX_IDLE_BYTES = 1 << 30, /* not counting the newest buffer, which is always kept */
};

struct memory {
    void *data;
    size_t size;
};

struct buffer_pool {
    PyObject_HEAD
    struct memory idle[MAX_IDLE]; /* oldest first */
    size_t count;
    size_t bytes;
};

struct buffer {
    PyObject_HEAD
    struct memory memory;
    struct buffer_pool *pool;
};

static struct memory memory_new(size_t size)
{
    size_t alignment = size >= huge_page_size() ? huge_page_size() : SEGMENT_ALIGNMENT;
    size_t whole = (size / alignment + 1) * alignment;

    return (struct memory){buffer_allocate(whole), whole};
}

static struct memory take_idle(struct buffer_pool *pool, size_t at)
{
    struct memory memory = pool->idle[at];

    pool->count--;
    pool->bytes -= memory.size;
    memmove(&pool->idle[at], &pool->idle[at + 1], (pool->count - at) * sizeof memory);
    return memory;
}

/*
 * Takes the newest idle buffer that is large enough and not far too large. The newest is the most
 * likely to be in the CPU cache.
 */
static struct memory take_memory(struct buffer_pool *pool, size_t size)
{
    for (size_t at = pool->count; at-- > 0;)
        if (pool->idle[at].size >= size && pool->idle[at].size / 2 <= size + SEGMENT_ALIGNMENT)
            return take_idle(pool, at);
    return memory_new(size);
}

static void destroy_buffer(PyObject *object)
{
    struct buffer *self = (struct buffer *)object;
    struct buffer_pool *pool = self->pool;

    while (pool->count == MAX_IDLE || pool->bytes > MAX_IDLE_BYTES)
        free(take_idle(pool, 0).data);
    pool->idle[pool->count++] = self->memory;
    pool->bytes += self->memory.size;
    Py_DECREF(pool);
    PyObject_Free(self);
}

PyObject *buffer_pool_take(PyObject *pool, PyArray_Descr *dtype, int ndim, const int64_t *shape)
{
    /* Make an ndarray without memory first, so that NumPy checks the size for overflow. */
    PyObject *unbacked = array_over(dtype, ndim, shape, NULL, shape, false, Py_NewRef(Py_None));
    if (!unbacked)
        return NULL;
    size_t size = (size_t)PyArray_NBYTES((PyArrayObject *)unbacked);
    Py_DECREF(unbacked);

    struct memory memory = take_memory((struct buffer_pool *)pool, size);
    struct buffer *buffer = memory.data ? PyObject_New(struct buffer, &buffer_type) : NULL;
    if (!buffer) {
        free(memory.data);
        return PyErr_Format(PyExc_MemoryError, "no memory for a batch of %zu bytes", size);
    }
    buffer->memory = memory;
    buffer->pool = (struct buffer_pool *)Py_NewRef(pool);
    return array_over(dtype, ndim, shape, NULL, memory.data, true, (PyObject *)buffer);
}

static PyObject *take(PyObject *pool, PyObject *arguments)
{
    int64_t shape[TABLE_MAX_DIMENSIONS];
    PyObject *tuple;
    PyArray_Descr *dtype;

    if (!PyArg_ParseTuple(arguments, "OO!", &tuple, &PyArrayDescr_Type, &dtype))
        return NULL;

    int ndim = shape_from_python(tuple, shape);
    return ndim < 0 ? NULL : buffer_pool_take(pool, dtype, ndim, shape);
}

static void destroy_pool(PyObject *object)
{
    struct buffer_pool *self = (struct buffer_pool *)object;

    for (size_t i = 0; i < self->count; i++)
        free(self->idle[i].data);
    Py_TYPE(self)->tp_free(self);
}

/* NumPy lets an array become writable again only if its base offers a writable buffer. */
static int get_buffer(PyObject *self, Py_buffer *view, int flags)
{
    const struct memory *memory = &((struct buffer *)self)->memory;

    return PyBuffer_FillInfo(view, self, memory->data, (Py_ssize_t)memory->size, false, flags);
}

PyTypeObject buffer_type = {
    .ob_base = STATIC_TYPE,
    .tp_name = "featurecache._core.Buffer",
    .tp_basicsize = sizeof(struct buffer),
    .tp_dealloc = destroy_buffer,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = get_buffer},
};

PyTypeObject buffer_pool_type = {
    .ob_base = STATIC_TYPE,
    .tp_name = "featurecache._core.BufferPool",
    .tp_basicsize = sizeof(struct buffer_pool),
    .tp_new = PyType_GenericNew,
    .tp_dealloc = destroy_pool,
    .tp_methods = (PyMethodDef[]){{"take", take, METH_VARARGS, NULL}, {0}},
};
