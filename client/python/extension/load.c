#include "client/python/extension/load.h"

#include <sys/param.h>

#include "client/memory/report.h"
#include "client/python/extension/file_object.h"
#include "proto/tree.h"

enum {
    LARGE_ARRAY = 1 << 20, /* above this, File.buffer() may map the bytes and not copy them */
    WINDOW_SIZE = 256 << 10,
};

static const char *const maker_names[TREE_KIND_COUNT] = {
    [TREE_ORDERED_DICT] = "ordered_dict",
    [TREE_SET] = "set",
    [TREE_FROZENSET] = "frozenset",
    [TREE_BIG_INT] = "big_int",
    [TREE_COMPLEX] = "complex",
    [TREE_DTYPE] = "dtype",
    [TREE_OBJECT_ARRAY] = "object_array",
    [TREE_STORAGE] = "storage",
    [TREE_TENSOR] = "tensor",
    [TREE_PARAMETER] = "parameter",
    [TREE_TORCH_SIZE] = "torch_size",
    [TREE_TORCH_DTYPE] = "torch_dtype",
    [TREE_TORCH_DEVICE] = "torch_device",
};

struct load {
    struct file_object *file;
    const struct table *table;
    const struct tree_node *nodes;
    const struct tree_layout *layouts;
    PyObject *makers;
    PyObject *convert; /* makers.convert, for each array; may be None */
    int keep_read_only;
    bool reported; /* a load is one hit, however many small arrays it copies */

    PyArray_Descr **dtypes; /* by layout; borrowed */
    PyObject **shared;      /* by node; borrowed from `owner` */
    PyObject *owner;

    PyArrayObject *window; /* read-ahead in an unmapped file, so that small parts share a request */
    uint64_t window_offset;
};

static PyObject *build(struct load *load, uint32_t index);

/* The result is valid until the next call. */
static const char *bytes_at(struct load *load, const struct tree_node *node, uint64_t size)
{
    const struct file *file = &load->file->file;
    uint64_t offset = node->offset;

    if (node->place == TABLE_IN_TABLE)
        return table_at(load->table, offset);
    if (file->bytes)
        return file->bytes + offset;

    if (!load->window || offset < load->window_offset ||
        offset + size > load->window_offset + (uint64_t)PyArray_DIM(load->window, 0)) {
        uint64_t length = MIN(MAX(size, WINDOW_SIZE), file->version->size - offset);

        Py_XSETREF(load->window,
                   (PyArrayObject *)file_object_buffer(load->file, false, false, offset, length));
        load->window_offset = offset;
    }
    return load->window ? PyArray_BYTES(load->window) + (offset - load->window_offset) : NULL;
}

static PyObject *build_string(struct load *load, const struct tree_node *node)
{
    const char *bytes = bytes_at(load, node, node->count);

    if (!bytes)
        return NULL;
    if (node->kind == TREE_STR)
        return PyUnicode_DecodeUTF8(bytes, node->count, "surrogatepass");
    if (node->kind == TREE_BYTES)
        return PyBytes_FromStringAndSize(bytes, node->count);
    return PyByteArray_FromStringAndSize(bytes, node->count);
}

/*
 * Returns a borrowed reference. A type that NumPy lacks is built as unsigned integers, and
 * converted later.
 */
static PyArray_Descr *dtype_of(struct load *load, uint32_t layout)
{
    if (!load->dtypes[layout]) {
        PyObject *dtype = PyObject_CallMethod(load->makers, "array_dtype", "sI",
                                              table_at(load->table, load->layouts[layout].dtype),
                                              load->layouts[layout].item_size);

        if (dtype && PyList_Append(load->owner, dtype) == 0)
            load->dtypes[layout] = (PyArray_Descr *)dtype;
        Py_XDECREF(dtype);
    }
    return load->dtypes[layout];
}

static bool fill(struct load *load, const struct tree_node *node, PyObject *array, uint64_t size)
{
    const char *bytes = bytes_at(load, node, size);
    PyThreadState *thread = size > LARGE_ARRAY ? PyEval_SaveThread() : NULL;

    if (bytes)
        memcpy(PyArray_DATA((PyArrayObject *)array), bytes, size);
    if (thread)
        PyEval_RestoreThread(thread);
    return bytes;
}

/* Writable, and private to the caller. */
static PyObject *build_ndarray(struct load *load, const struct tree_node *node)
{
    const struct tree_layout *layout = &load->layouts[node->count];
    const struct table_dimension *dimensions = table_at(load->table, layout->dimensions);
    PyArray_Descr *dtype = dtype_of(load, node->count);
    npy_intp shape[TABLE_MAX_DIMENSIONS];
    npy_intp strides[TABLE_MAX_DIMENSIONS];
    uint64_t size = layout->item_size;
    PyObject *buffer = NULL;

    if (!dtype)
        return NULL;
    for (uint32_t i = 0; i < layout->ndim; i++) {
        shape[i] = dimensions[i].length;
        strides[i] = dimensions[i].stride;
        size *= (uint64_t)shape[i];
    }
    /* A power of two that suits the elements, so that bytes need no alignment at all. */
    uint64_t alignment = MIN(layout->item_size & -layout->item_size, _Alignof(max_align_t));
    if (size > LARGE_ARRAY && node->offset % alignment == 0) {
        buffer =
            file_object_buffer(load->file, node->place == TABLE_IN_TABLE, true, node->offset, size);
        if (!buffer)
            return NULL;
    } else if (!load->reported) {
        report_hits(file_is_hit(&load->file->file));
    }
    load->reported = true;

    Py_INCREF(dtype);
    PyObject *array =
        PyArray_NewFromDescr(&PyArray_Type, dtype, (int)layout->ndim, shape, size ? strides : NULL,
                             buffer ? PyArray_DATA((PyArrayObject *)buffer) : NULL,
                             buffer ? NPY_ARRAY_WRITEABLE : 0, NULL);
    if (!array)
        Py_XDECREF(buffer);
    else if (buffer ? PyArray_SetBaseObject((PyArrayObject *)array, buffer) != 0
                    : !fill(load, node, array, size))
        Py_CLEAR(array);
    return array;
}

static PyObject *build_array(struct load *load, const struct tree_node *node)
{
    PyObject *array = build_ndarray(load, node);
    const struct tree_layout *layout = &load->layouts[node->count];

    if (array && node->flags & TREE_READ_ONLY && load->keep_read_only)
        PyArray_CLEARFLAGS((PyArrayObject *)array, NPY_ARRAY_WRITEABLE);
    if (array && node->flags & TREE_SWAPPED)
        Py_SETREF(array, PyObject_CallMethod(load->makers, "native", "O", array));
    if (array && load->convert != Py_None)
        Py_SETREF(array, PyObject_CallFunction(load->convert, "Os", array,
                                               table_at(load->table, layout->dtype)));
    return array;
}

static PyObject *build_scalar(struct load *load, const struct tree_node *node)
{
    PyObject *array = build_ndarray(load, node);

    /* NumPy gives an empty string one character */
    if (array && !load->layouts[node->count].item_size)
        memset(PyArray_DATA((PyArrayObject *)array), 0,
               (size_t)PyArray_NBYTES((PyArrayObject *)array));
    return array ? PyArray_Return((PyArrayObject *)array) : NULL;
}

static PyObject *build_sequence(struct load *load, const struct tree_node *node)
{
    const uint32_t *children = table_at(load->table, node->offset);
    PyObject *sequence =
        node->kind == TREE_LIST ? PyList_New(node->count) : PyTuple_New(node->count);

    for (uint32_t i = 0; sequence && i < node->count; i++) {
        /* A storage's bytes are not an array that the file holds, so they are not converted. */
        PyObject *item = node->kind == TREE_STORAGE && i == 0
                             ? build_ndarray(load, &load->nodes[children[i]])
                             : build(load, children[i]);

        if (item)
            PySequence_Fast_ITEMS(sequence)[i] = item;
        else
            Py_CLEAR(sequence);
    }
    return sequence;
}

static PyObject *build_dict(struct load *load, const struct tree_node *node)
{
    const uint32_t *children = table_at(load->table, node->offset);
    PyObject *dict = PyDict_New();

    for (uint32_t i = 0; dict && i < node->count; i += 2) {
        PyObject *key = build(load, children[i]);
        PyObject *item = key ? build(load, children[i + 1]) : NULL;

        if (!item || PyDict_SetItem(dict, key, item) != 0)
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(item);
    }
    return dict;
}

static PyObject *build_by_maker(struct load *load, const struct tree_node *node)
{
    PyObject *parts = build_sequence(load, node);
    PyObject *maker = parts ? PyObject_GetAttrString(load->makers, maker_names[node->kind]) : NULL;
    PyObject *object = maker ? PyObject_Call(maker, parts, NULL) : NULL;

    Py_XDECREF(maker);
    Py_XDECREF(parts);
    return object;
}

static PyObject *build_anew(struct load *load, const struct tree_node *node)
{
    switch (node->kind) {
    case TREE_NONE:
        Py_RETURN_NONE;
    case TREE_BOOL:
        return PyBool_FromLong(node->integer);
    case TREE_INT:
        return PyLong_FromLongLong(node->integer);
    case TREE_FLOAT:
        return PyFloat_FromDouble(node->real);
    case TREE_STR:
    case TREE_BYTES:
    case TREE_BYTEARRAY:
        return build_string(load, node);
    case TREE_ARRAY:
        return build_array(load, node);
    case TREE_SCALAR:
        return build_scalar(load, node);
    case TREE_LIST:
    case TREE_TUPLE:
        return build_sequence(load, node);
    case TREE_DICT:
        return build_dict(load, node);
    default:
        return build_by_maker(load, node);
    }
}

static PyObject *build(struct load *load, uint32_t index)
{
    const struct tree_node *node = &load->nodes[index];

    if (!(node->flags & TREE_SHARED))
        return build_anew(load, node);
    if (load->shared[index])
        return Py_NewRef(load->shared[index]);

    PyObject *object = build_anew(load, node);
    if (object && PyList_Append(load->owner, object) != 0)
        Py_CLEAR(object);
    return load->shared[index] = object;
}

static PyObject *build_from(struct load *load, const struct tree *tree, uint32_t root)
{
    PyObject *object = NULL;

    load->dtypes = PyMem_Calloc(tree->layout_count, sizeof(PyArray_Descr *));
    load->shared = PyMem_Calloc(tree->node_count, sizeof(PyObject *));
    load->owner = PyList_New(0);
    load->convert = load->owner ? PyObject_GetAttrString(load->makers, "convert") : NULL;
    if (!load->dtypes || !load->shared)
        PyErr_NoMemory();
    else if (load->convert)
        object = build(load, root);

    Py_XDECREF(load->convert);
    Py_XDECREF(load->owner);
    Py_XDECREF(load->window);
    PyMem_Free((void *)load->shared);
    PyMem_Free((void *)load->dtypes);
    return object;
}

/* A plain .npy has no tree, so this makes a temporary tree with one node. */
static PyObject *build_bare(struct load *load)
{
    const struct table_array *array = table_at(load->table, load->table->arrays);
    struct tree_node node = {.kind = TREE_ARRAY, .place = array->place, .offset = array->offset};
    struct tree_layout layout = {array->dtype, array->dimensions, array->item_size, array->ndim};
    struct load bare = *load;

    bare.nodes = &node;
    bare.layouts = &layout;
    return build_from(&bare, &(struct tree){.node_count = 1, .layout_count = 1}, 0);
}

static const struct tree_node *root_of(const struct table *table, const struct tree *tree)
{
    return (const struct tree_node *)table_at(table, tree->nodes) + tree->node_count - 1;
}

static uint32_t child_count(const struct tree_node *node)
{
    return node->kind >= TREE_LIST ? node->count : 0;
}

PyObject *load_build(PyObject *module, PyObject *arguments)
{
    struct load load = {0};
    Py_ssize_t child = -1;

    if (!PyArg_ParseTuple(arguments, "O!Op|n", &file_object_type, &load.file, &load.makers,
                          &load.keep_read_only, &child))
        return NULL;

    const struct table *table = load.table = load.file->file.table;
    if (table->refusal)
        return PyErr_Format(table->format == TABLE_NO_MEMORY ? PyExc_MemoryError : format_error,
                            "%s: %s", load.file->file.name->path, table_at(table, table->refusal));
    if (!table->tree)
        return build_bare(&load);

    const struct tree *tree = table_at(table, table->tree);
    const struct tree_node *root = root_of(table, tree);
    if (child >= child_count(root))
        return PyErr_Format(PyExc_IndexError, "the root has no child %zd", child);

    const uint32_t *children = child < 0 ? NULL : table_at(table, root->offset);
    load.nodes = table_at(table, tree->nodes);
    load.layouts = table_at(table, tree->layouts);
    return build_from(&load, tree, children ? children[child] : tree->node_count - 1);
}

PyObject *load_outline(PyObject *module, PyObject *arguments)
{
    struct file_object *file;
    int latin1 = false;

    if (!PyArg_ParseTuple(arguments, "O!|p", &file_object_type, &file, &latin1))
        return NULL;

    const struct table *table = file->file.table;
    if (!table->tree)
        Py_RETURN_NONE;

    const struct tree *tree = table_at(table, table->tree);
    bool inexact = tree->flags & TREE_INEXACT && !(latin1 && tree->flags & TREE_EXACT_AS_LATIN1);
    return Py_BuildValue("KINN", (unsigned long long)tree->end, child_count(root_of(table, tree)),
                         PyBool_FromLong(inexact), PyBool_FromLong(tree->flags & TREE_NEEDS_TRUST));
}
