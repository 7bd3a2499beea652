#include "client/python/extension/file_object.h"

#include "client/memory/report.h"
#include "client/read/fetch.h"
#include "client/read/private_map.h"

struct file_object *file_object_new(PyObject *owner, struct name *name)
{
    struct file_object *self = PyObject_New(struct file_object, &file_object_type);

    if (!self)
        return NULL;
    self->own_name = (struct name){0};
    self->name_owner = Py_XNewRef(owner);
    self->file = (struct file){.name = owner ? name : &self->own_name};
    self->flags = 0;
    self->rechecked = NULL;
    return self;
}

PyObject *file_object_open(struct file_object *self, unsigned flags)
{
    struct released_call released;

    if (!self)
        return NULL;
    self->flags = flags;
    if (!(flags & FC_CHECK) && file_find(&self->file))
        return (PyObject *)self;

    released_call_init(&released, flags, Py_None);
    if (released_call_end(&released, file_open(&self->file, flags, released_call_begin(&released))))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    PyObject *path;
    unsigned flags = 0;

    if (!PyArg_ParseTuple(arguments, "O|I", &path, &flags))
        return NULL;

    struct file_object *self = file_object_new(NULL, NULL);
    if (self && name_from_python(&self->own_name, path) < 0)
        Py_CLEAR(self);
    return file_object_open(self, flags);
}

static void destroy(PyObject *object)
{
    struct file_object *self = (struct file_object *)object;

    file_close(&self->file);
    name_clear(&self->own_name);
    Py_XDECREF(self->name_owner);
    Py_XDECREF(self->rechecked);
    PyObject_Free(self);
}

static struct file *file_of(PyObject *self)
{
    return &((struct file_object *)self)->file;
}

static void begin_about(struct released_call *released, const struct file_object *self)
{
    released_call_init(released, self->flags, Py_None);
    released->call.subject = self->file.name->path;
}

static PyObject *bytes_over(const char *data, uint64_t length, bool writable, PyObject *owner)
{
    PyArray_Descr *byte = PyArray_DescrFromType(NPY_UINT8);
    PyObject *array =
        array_over(byte, 1, &(npy_intp){(npy_intp)length}, NULL, data, writable, owner);

    Py_DECREF(byte);
    return array;
}

static PyObject *bytes_new(uint64_t length, char **data)
{
    PyObject *array = PyArray_SimpleNew(1, &(npy_intp){(npy_intp)length}, NPY_UINT8);

    *data = array ? PyArray_BYTES((PyArrayObject *)array) : NULL;
    return array;
}

static void close_private_map(PyObject *capsule)
{
    struct private_map *map = PyCapsule_GetPointer(capsule, NULL);

    private_map_close(map);
    free(map);
}

/* Raises if the program has made warnings into errors. */
static void warn_of_copies(void)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;

    if (!atomic_flag_test_and_set(&has_warned))
        PyErr_WarnFormat(PyExc_RuntimeWarning, 1,
                         "featurecache: this process holds %d writable results of over 1 MiB, "
                         "which is the most that can share the cache's memory. Each further one is "
                         "a full copy. Keep fewer of them, or read them as read-only NumPy arrays.",
                         PRIVATE_MAX_LIVE);
}

/* Returns NULL without raising if the bytes cannot be mapped. The caller then copies them. */
static PyObject *map_privately(const struct file *file, const char *shared, uint64_t length)
{
    if (private_map_is_at_limit()) {
        warn_of_copies();
        return NULL;
    }

    struct private_map *map = malloc(sizeof *map);
    PyThreadState *thread = PyEval_SaveThread();
    const char *data = map ? private_map_open(map, file, shared, length) : NULL;
    PyEval_RestoreThread(thread);

    PyObject *capsule = data ? PyCapsule_New(map, NULL, close_private_map) : NULL;
    if (capsule)
        return bytes_over(data, length, true, capsule);
    if (data)
        private_map_close(map);
    free(map);
    return NULL;
}

static PyObject *copy_bytes(struct file_object *self, const char *base, uint64_t offset,
                            uint64_t length)
{
    /* Releasing the GIL would take longer than a copy of this size. */
    enum { SMALL = 64 << 10 };
    struct released_call released;
    char *to;

    PyObject *array = bytes_new(length, &to);
    if (!array)
        return NULL;
    if (base && length <= SMALL) {
        memcpy(to, base + offset, length);
        return array;
    }

    int status = 0;
    begin_about(&released, self);
    struct call *call = released_call_begin(&released);
    if (base)
        memcpy(to, base + offset, length);
    else
        status = fetch_bytes(&self->file, offset, length, to, call);
    if (released_call_end(&released, status) < 0)
        Py_CLEAR(array);
    return array;
}

PyObject *file_object_buffer(struct file_object *self, bool in_table, bool writable,
                             uint64_t offset, uint64_t length)
{
    struct file *file = &self->file;
    const char *base = in_table ? (const char *)file->table : file->bytes;
    uint64_t size = in_table ? file->table->size : file->version->size;

    if (offset > size || length > size - offset)
        return PyErr_Format(PyExc_IndexError, "%s: those bytes are out of range", file->name->path);
    report_hits(file_is_hit(file));
    if (base && !writable)
        return bytes_over(base + offset, length, false, Py_NewRef(self));

    PyObject *array = NULL;
    if (file->place.mapping && length > PRIVATE_MAX_COPY)
        array = map_privately(file, base + offset, length);
    if (!array && !PyErr_Occurred())
        array = copy_bytes(self, base, offset, length);
    if (array && !writable)
        PyArray_CLEARFLAGS((PyArrayObject *)array, NPY_ARRAY_WRITEABLE);
    return array;
}

static PyObject *buffer(PyObject *self, PyObject *arguments)
{
    const struct file *file = file_of(self);
    int in_table = false;
    int writable = false;
    long long offset = 0;
    long long length = -1;

    if (!PyArg_ParseTuple(arguments, "|ppLL", &in_table, &writable, &offset, &length))
        return NULL;
    if (length < 0)
        length = (long long)(in_table ? file->table->size : file->version->size) - offset;
    return file_object_buffer((struct file_object *)self, in_table, writable, (uint64_t)offset,
                              (uint64_t)length);
}

static PyObject *tuple_of(const struct view *view, bool strides)
{
    npy_intp numbers[TABLE_MAX_DIMENSIONS];

    for (uint32_t i = 0; i < view->ndim; i++)
        numbers[i] = strides ? view->dimensions[i].stride : view->dimensions[i].length;
    return PyArray_IntTupleFromIntp((int)view->ndim, numbers);
}

static PyObject *layout_of(const struct view *view)
{
    return Py_BuildValue("sINNKO", view->dtype, view->item_size, tuple_of(view, false),
                         tuple_of(view, true), (unsigned long long)view->offset,
                         view->in_table ? Py_True : Py_False);
}

static PyObject *layout(PyObject *self, PyObject *key)
{
    struct call call;
    struct view view;

    PyObject *encoded = key_encode(key);
    if (!encoded)
        return NULL;
    call_init(&call, 0);
    int status = view_find(file_of(self), key_text(encoded), &view, &call);
    Py_DECREF(encoded);
    return status < 0 ? errors_raise(&call, status) : layout_of(&view);
}

static PyObject *raw_layout(PyObject *self, PyObject *tuple)
{
    struct raw_layout raw;
    struct call call;
    struct view view;

    if (raw_layout_from_python(tuple, &raw) < 0)
        return NULL;
    call_init(&call, 0);
    int status = view_of_bytes(file_of(self), &raw, &view, &call);
    return status < 0 ? errors_raise(&call, status) : layout_of(&view);
}

static PyObject *stored_keys(PyObject *self, PyObject *unused)
{
    struct call call;
    char **listed;

    call_init(&call, 0);
    int status = view_keys(file_of(self), true, &listed, &call);
    if (status < 0)
        return errors_raise(&call, status);

    PyObject *list = PyList_New(0);
    for (char **key = listed; list && *key; key++) {
        PyObject *text = PyUnicode_DecodeUTF8(*key, (Py_ssize_t)strlen(*key), "surrogateescape");

        if (!text || PyList_Append(list, text) < 0)
            Py_CLEAR(list);
        Py_XDECREF(text);
    }
    free((void *)listed);
    return list;
}

/*
 * Fetches the same rectangular part at each offset. Sets `box` to the layout of one part in the
 * result.
 */
static PyObject *fetch_boxes(struct file_object *self, const int64_t *offsets, npy_intp count,
                             struct view *box)
{
    const struct view in_file = *box;
    struct released_call released;
    struct fetch fetch = {0};
    PyObject *array = NULL;
    char *to = NULL;
    int status = 0;

    begin_about(&released, self);
    for (npy_intp i = 0; i < count && status == 0; i++) {
        *box = in_file;
        box->offset = (uint64_t)offsets[i];
        status = fetch_add_view(&fetch, &self->file, box, &released.call);
    }
    if (status < 0)
        errors_raise(&released.call, status);
    else
        array = bytes_new(fetch.size, &to);
    if (array &&
        released_call_end(&released, fetch_run(&fetch, to, released_call_begin(&released))))
        Py_CLEAR(array);
    fetch_clear(&fetch);
    return array;
}

static PyObject *fetch(PyObject *self, PyObject *arguments)
{
    int64_t lengths[TABLE_MAX_DIMENSIONS];
    int64_t steps[TABLE_MAX_DIMENSIONS] = {0};
    struct view box = {0};
    const int64_t *offsets;
    Py_ssize_t size;
    PyObject *shape;
    PyObject *strides;

    if (!PyArg_ParseTuple(arguments, "y#OOI", &offsets, &size, &shape, &strides, &box.item_size))
        return NULL;

    int ndim = shape_from_python(shape, lengths);
    if (ndim < 0 || shape_from_python(strides, steps) < 0)
        return NULL;
    for (; box.ndim < (uint32_t)ndim; box.ndim++)
        box.dimensions[box.ndim] = (struct table_dimension){lengths[box.ndim], steps[box.ndim]};

    PyObject *array = fetch_boxes((struct file_object *)self, offsets, size / 8, &box);
    return array ? Py_BuildValue("NN", array, tuple_of(&box, true)) : NULL;
}

/* Arrays may point into `self`, so file_recheck() is applied to a new File. */
static struct file_object *open_rechecked(const struct file_object *self, PyObject *cancelled)
{
    struct file_object *fresh = file_object_new(NULL, NULL);
    struct released_call released;

    if (!fresh)
        return NULL;
    fresh->flags = self->flags;
    released_call_init(&released, self->flags, cancelled);

    struct call *call = released_call_begin(&released);
    int status = name_init(&fresh->own_name, self->file.name->path, &call->error);
    if (status == 0)
        status = file_recheck(&fresh->file, -EBADMSG, call);
    if (released_call_end(&released, status) < 0)
        Py_CLEAR(fresh);
    return fresh;
}

static PyObject *apply(PyObject *object, PyObject *arguments)
{
    struct file_object *self = (struct file_object *)object;
    PyObject *cancelled = Py_None;
    PyObject *function;

    if (!PyArg_ParseTuple(arguments, "O|O", &function, &cancelled))
        return NULL;
    if (!self->rechecked) {
        PyObject *result = PyObject_CallOneArg(function, object);

        if (result || self->file.checked || !PyErr_ExceptionMatches(format_error))
            return result;
        PyErr_Clear();

        struct file_object *fresh = open_rechecked(self, cancelled);
        if (!fresh)
            return NULL;
        Py_XSETREF(self->rechecked, fresh);
    }

    PyObject *file = Py_NewRef(self->rechecked);
    PyObject *result = PyObject_CallOneArg(function, file);
    Py_DECREF(file);
    return result;
}

static PyObject *get_path(PyObject *self, void *unused)
{
    return PyUnicode_DecodeFSDefault(file_of(self)->name->path);
}

static PyObject *get_size(PyObject *self, void *unused)
{
    return PyLong_FromUnsignedLongLong(file_of(self)->version->size);
}

static PyObject *get_mapped(PyObject *self, void *unused)
{
    return PyBool_FromLong(file_of(self)->bytes != NULL);
}

static PyObject *get_shared(PyObject *self, void *unused)
{
    return PyBool_FromLong(file_of(self)->place.mapping != NULL);
}

static PyObject *get_unverified(PyObject *self, void *unused)
{
    return PyBool_FromLong(file_of(self)->unverified);
}

static PyObject *get_version(PyObject *self, void *unused)
{
    const struct file_version *version = file_of(self)->version;

    return Py_BuildValue("kkkll", version->id.volume, version->id.inode, version->size,
                         version->mtime_ns, version->ctime_ns);
}

static PyObject *get_format(PyObject *self, void *unused)
{
    return PyUnicode_FromString(file_format(file_of(self)));
}

static PyObject *get_refusal(PyObject *self, void *unused)
{
    const struct table *table = file_of(self)->table;
    const char *text = table_at(table, table->refusal);

    if (!table->refusal)
        Py_RETURN_NONE;
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

static PyMethodDef methods[] = {
    {"apply", apply, METH_VARARGS, NULL},
    {"buffer", buffer, METH_VARARGS, NULL},
    {"fetch", fetch, METH_VARARGS, NULL},
    {"stored_keys", stored_keys, METH_NOARGS, NULL},
    {"layout", layout, METH_O, NULL},
    {"raw_layout", raw_layout, METH_O, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "format", .get = get_format},
    {.name = "mapped", .get = get_mapped},
    {.name = "path", .get = get_path},
    {.name = "unverified", .get = get_unverified},
    {.name = "refusal", .get = get_refusal},
    {.name = "size", .get = get_size},
    {.name = "version", .get = get_version},
    {.name = "shared", .get = get_shared},
    {0},
};

PyTypeObject file_object_type = {
    .ob_base = STATIC_TYPE,
    .tp_name = "featurecache._core.File",
    .tp_basicsize = sizeof(struct file_object),
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_methods = methods,
    .tp_getset = properties,
};
