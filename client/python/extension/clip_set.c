/* _core.ClipSet: client/read/clips.h for Python. _batch.py has checked and sized every argument. */
#include "client/python/extension/clip_set.h"

#include "client/python/extension/file_object.h"
#include "client/read/clip_cache.h"

struct clip_set {
    PyObject_HEAD
    struct clips clips;
    PyObject *arguments; /* `clips` borrows its entries, keys and dtypes from these */
};

struct clips *clips_of(PyObject *set)
{
    return &((struct clip_set *)set)->clips;
}

bool is_int64_array(PyObject *object)
{
    PyArrayObject *array = (PyArrayObject *)object;

    return PyArray_Check(object) && PyArray_EquivTypenums(PyArray_TYPE(array), NPY_INT64) &&
           PyArray_ISCARRAY_RO(array);
}

/* For "O&": a borrowed, C-contiguous ndarray of int64. */
static int integers(PyObject *object, PyArrayObject **array)
{
    *array = (PyArrayObject *)object;
    if (is_int64_array(object))
        return 1;
    PyErr_SetString(PyExc_TypeError, "expected a contiguous array of int64");
    return 0;
}

static int parse_array_spec(PyObject *tuple, struct array_spec *array)
{
    PyObject *keys;
    PyObject *layout;

    if (!PyArg_ParseTuple(tuple, "O!iO", &PyTuple_Type, &keys, &array->axis, &layout))
        return -1;

    const char **texts = (const char **)calloc((size_t)PyTuple_GET_SIZE(keys), sizeof *texts);
    struct raw_layout *raw = layout == Py_None ? NULL : malloc(sizeof *raw);
    array->keys = texts;
    array->raw = raw;
    if (!texts || (!raw && layout != Py_None)) {
        PyErr_NoMemory();
        return -1;
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(keys); i++)
        texts[i] = key_text(PyTuple_GET_ITEM(keys, i));
    return raw ? raw_layout_from_python(layout, raw) : 0;
}

static int parse_clips(PyObject *arguments, struct clips *clips)
{
    PyObject *paths;
    PyObject *arrays;
    PyArrayObject *entries;

    if (!PyArg_ParseTuple(arguments, "O!O!O&", &PyTuple_Type, &paths, &PyTuple_Type, &arrays,
                          integers, &entries))
        return -1;

    size_t path_count = (size_t)PyTuple_GET_SIZE(paths);
    size_t array_count = (size_t)PyTuple_GET_SIZE(arrays);
    clips->entries = PyArray_DATA(entries);
    clips->count = (size_t)PyArray_NBYTES(entries) / sizeof *clips->entries;
    clips->names = calloc(path_count + 1, sizeof *clips->names);
    clips->arrays = calloc(array_count + 1, sizeof *clips->arrays);
    clips->cache = clip_cache_new();
    if (!clips->names || !clips->arrays || !clips->cache) {
        PyErr_NoMemory();
        return -1;
    }
    clips->array_count = array_count;
    for (size_t i = 0; i < array_count; i++)
        if (parse_array_spec(PyTuple_GET_ITEM(arrays, i), &clips->arrays[i]) < 0)
            return -1;
    for (size_t i = 0; i < path_count; i++, clips->name_count++)
        if (name_from_python(&clips->names[i], PyTuple_GET_ITEM(paths, i)) < 0)
            return -1;
    return 0;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    struct clip_set *self = (struct clip_set *)type->tp_alloc(type, 0);

    if (!self)
        return NULL;
    self->arguments = Py_NewRef(arguments);
    if (parse_clips(arguments, &self->clips) < 0)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void destroy(PyObject *object)
{
    struct clip_set *self = (struct clip_set *)object;
    struct clips *clips = &self->clips;

    for (size_t i = 0; i < clips->name_count; i++)
        name_clear(&clips->names[i]);
    for (size_t i = 0; i < clips->array_count; i++) {
        free((void *)clips->arrays[i].keys);
        free((void *)clips->arrays[i].raw);
    }
    free(clips->names);
    free(clips->arrays);
    clip_cache_free(clips->cache);
    Py_DECREF(self->arguments);
    Py_TYPE(self)->tp_free(self);
}

static struct clip_choice choice_of(PyArrayObject *index)
{
    return (struct clip_choice){.index = PyArray_DATA(index), .count = (size_t)PyArray_SIZE(index)};
}

/* A clip_choice, and the memory and the Files that it points to. */
struct choice {
    struct clip_choice clips;
    struct held_file *held;
    PyObject *items; /* a copy of the dict's, which another thread may change */
};

/* `held` is None, or a dict from a path's number to a File. Clear it even after a failure. */
static int choice_init(struct choice *choice, const struct clips *clips, PyArrayObject *index,
                       PyObject *held)
{
    *choice = (struct choice){.clips = choice_of(index)};
    if (held == Py_None)
        return 0;
    choice->items = PyMapping_Items(held);
    if (!choice->items)
        return -1;
    choice->clips.held = choice->held = PyMem_New(struct held_file, PyList_GET_SIZE(choice->items));
    if (!choice->held) {
        PyErr_NoMemory();
        return -1;
    }
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(choice->items); i++) {
        struct file_object *file;
        int64_t number;

        if (!PyArg_ParseTuple(PyList_GET_ITEM(choice->items, i), "lO!", &number, &file_object_type,
                              &file))
            return -1;
        if ((uint64_t)number >= clips->name_count) {
            PyErr_SetString(PyExc_IndexError, "there is no such file");
            return -1;
        }
        choice->held[choice->clips.held_count++] = (struct held_file){number, &file->file};
    }
    return 0;
}

static void choice_clear(struct choice *choice)
{
    PyMem_Free(choice->held);
    Py_XDECREF(choice->items);
}

static PyObject *none_unless(int failed)
{
    return failed ? NULL : Py_NewRef(Py_None);
}

static PyObject *map_cached(PyObject *self, PyObject *unused)
{
    struct released_call released;

    released_call_init(&released, FC_NO_WAIT, Py_None);
    int status = clips_map_cached(clips_of(self), released_call_begin(&released));
    return none_unless(released_call_end(&released, status));
}

static PyObject *prefetch(PyObject *self, PyObject *arguments)
{
    struct released_call released;
    PyArrayObject *index;
    PyObject *cancelled;

    if (!PyArg_ParseTuple(arguments, "O&O", integers, &index, &cancelled))
        return NULL;

    struct clip_choice choice = choice_of(index);
    released_call_init(&released, 0, cancelled);
    int status = clips_prefetch(clips_of(self), &choice, released_call_begin(&released));
    return released_call_end(&released, status) < 0 ? NULL : PyBool_FromLong(status);
}

static PyObject *measure(PyObject *self, PyObject *arguments)
{
    struct released_call released;
    PyArrayObject *index;
    PyObject *cancelled;

    if (!PyArg_ParseTuple(arguments, "O&O", integers, &index, &cancelled))
        return NULL;

    struct clip_choice choice = choice_of(index);
    PyObject *rows = PyArray_SimpleNew(1, &(npy_intp){(npy_intp)choice.count}, NPY_INT64);
    if (!rows)
        return NULL;
    released_call_init(&released, 0, cancelled);
    int status = clips_measure(clips_of(self), &choice, PyArray_DATA((PyArrayObject *)rows),
                               released_call_begin(&released));
    if (released_call_end(&released, status) < 0)
        Py_CLEAR(rows);
    return rows;
}

/* Moves an open file into a File, or makes the exception of one that failed. */
static PyObject *outcome_of(PyObject *self, struct file *file)
{
    if (file->failure) {
        struct call call;

        call_init(&call, 0);
        return errors_make(&call, file_report_failure(file, &call));
    }

    struct file_object *object = file_object_new(self, file->name);
    if (object) {
        object->file = *file;
        *file = (struct file){0};
    }
    return (PyObject *)object;
}

static PyObject *open_files(PyObject *self, struct file *files, size_t count, unsigned flags,
                            PyObject *cancelled)
{
    struct released_call released;

    released_call_init(&released, flags, cancelled);
    int status = file_open_many(files, count, flags, released_call_begin(&released));
    PyObject *list = released_call_end(&released, status) ? NULL : PyList_New((Py_ssize_t)count);

    for (size_t i = 0; i < count; i++) {
        PyObject *outcome = list ? outcome_of(self, &files[i]) : NULL;

        if (outcome)
            PyList_SET_ITEM(list, (Py_ssize_t)i, outcome);
        else
            Py_CLEAR(list);
        file_close(&files[i]);
    }
    return list;
}

static PyObject *open_some(PyObject *self, PyObject *arguments)
{
    const struct clips *clips = clips_of(self);
    PyObject *cancelled = Py_None;
    PyArrayObject *array;
    unsigned flags;

    if (!PyArg_ParseTuple(arguments, "O&I|O", integers, &array, &flags, &cancelled))
        return NULL;

    const uint64_t *which = PyArray_DATA(array);
    size_t count = (size_t)PyArray_SIZE(array);
    struct file *files = calloc(count + 1, sizeof *files);
    size_t named = 0;
    if (!files)
        return PyErr_NoMemory();
    for (; named < count && which[named] < clips->name_count; named++)
        files[named].name = &clips->names[which[named]];

    PyObject *list = named == count ? open_files(self, files, count, flags, cancelled)
                                    : PyErr_Format(PyExc_IndexError, "there is no such file");
    free(files);
    return list;
}

int column_from_python(PyObject *tuple, struct gather_column *column, Py_ssize_t *offset)
{
    PyObject *shape;
    Py_ssize_t item_size;

    if (!PyArg_ParseTuple(tuple, "szO(nlIl)y#", &column->dtype, &column->stored, &shape, offset,
                          &column->row_stride, &column->time_axis, &column->time_stride,
                          &column->pad, &item_size))
        return -1;

    int ndim = shape_from_python(shape, column->shape);
    column->type = copy_type_of(column->dtype);
    column->item_size = (uint32_t)item_size;
    column->ndim = (uint32_t)ndim;
    return ndim;
}

/* One ClipSet's part of a batch. It borrows from a tuple. */
struct job {
    PyObject *set;
    struct choice choice;
    PyArrayObject *start;
    struct gather_column *columns;
    struct gather gather;
};

static int parse_job(PyObject *tuple, struct job *job)
{
    struct gather *gather = &job->gather;
    PyArrayObject *index;
    PyArrayObject *mask;
    PyObject *held;
    PyObject *described;
    PyObject *outputs;

    if (!PyArg_ParseTuple(tuple, "O!O&O&lO!O!iO!O", &clip_set_type, &job->set, integers, &index,
                          integers, &job->start, &gather->length, &PyTuple_Type, &described,
                          &PyTuple_Type, &outputs, &gather->pad, &PyArray_Type, &mask, &held) ||
        choice_init(&job->choice, clips_of(job->set), index, held) < 0)
        return -1;

    Py_ssize_t count = PyTuple_GET_SIZE(described);
    gather->mask = PyArray_DATA(mask);
    gather->column_count = (size_t)count;
    gather->columns = job->columns = PyMem_New(struct gather_column, count);
    if (!job->columns) {
        PyErr_NoMemory();
        return -1;
    }
    for (Py_ssize_t i = 0, offset; i < count; i++) {
        if (column_from_python(PyTuple_GET_ITEM(described, i), &job->columns[i], &offset) < 0)
            return -1;
        job->columns[i].to = PyArray_BYTES((PyArrayObject *)PyTuple_GET_ITEM(outputs, i)) + offset;
    }
    return 0;
}

static PyObject *run_jobs(struct job *jobs, Py_ssize_t count, unsigned threads, PyObject *cancelled)
{
    struct released_call released;
    size_t hits = 0;
    int status = 0;

    released_call_init(&released, 0, cancelled);
    struct call *call = released_call_begin(&released);
    for (struct job *job = jobs; job < jobs + count && status == 0; job++) {
        job->gather.threads = threads;
        call->subject = NULL;
        status = clips_gather(clips_of(job->set), &job->choice.clips, PyArray_DATA(job->start),
                              &job->gather, call);
        hits += job->gather.hits;
    }
    return released_call_end(&released, status) < 0 ? NULL : PyLong_FromSize_t(hits);
}

static PyObject *gather(PyObject *unused, PyObject *arguments)
{
    PyObject *tuples;
    PyObject *cancelled;
    unsigned threads;

    if (!PyArg_ParseTuple(arguments, "O!IO", &PyTuple_Type, &tuples, &threads, &cancelled))
        return NULL;

    Py_ssize_t count = PyTuple_GET_SIZE(tuples);
    struct job *jobs = PyMem_Calloc((size_t)count, sizeof *jobs);
    int status = 0;
    if (!jobs)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count && status == 0; i++)
        status = parse_job(PyTuple_GET_ITEM(tuples, i), &jobs[i]);

    PyObject *hits = status == 0 ? run_jobs(jobs, count, threads, cancelled) : NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyMem_Free(jobs[i].columns);
        choice_clear(&jobs[i].choice);
    }
    PyMem_Free(jobs);
    return hits;
}

static PyObject *converts(PyObject *unused, PyObject *arguments)
{
    const char *from;
    const char *to;

    if (!PyArg_ParseTuple(arguments, "ss", &from, &to))
        return NULL;
    return PyBool_FromLong(gather_converted_size(from, to));
}

static PyMethodDef methods[] = {
    {"converts", converts, METH_VARARGS | METH_STATIC, NULL},
    {"gather", gather, METH_VARARGS | METH_STATIC, NULL},
    {"map_cached", map_cached, METH_NOARGS, NULL},
    {"measure", measure, METH_VARARGS, NULL},
    {"open", open_some, METH_VARARGS, NULL},
    {"prefetch", prefetch, METH_VARARGS, NULL},
    {0},
};

PyTypeObject clip_set_type = {
    .ob_base = STATIC_TYPE,
    .tp_name = "featurecache._core.ClipSet",
    .tp_basicsize = sizeof(struct clip_set),
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_methods = methods,
};
