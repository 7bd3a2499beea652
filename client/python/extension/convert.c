#include "client/python/extension/extension.h"

int name_from_python(struct name *name, PyObject *path)
{
    PyObject *encoded;
    struct call call;
    const char *tag = NULL;

    if (PyTuple_Check(path) &&
        !PyArg_ParseTuple(path, "Os;a result's name is a path and a tag", &path, &tag))
        return -1;
    if (!PyUnicode_FSConverter(path, (void *)&encoded))
        return -1;
    call_init(&call, 0);
    call.subject = PyBytes_AS_STRING(encoded);

    int status = name_init(name, call.subject, &call.error);
    if (status == 0 && tag && (status = name_add_tag(name, tag, &call.error)) < 0) {
        name_clear(name);
        *name = (struct name){0};
    }
    if (status < 0)
        errors_raise(&call, status);
    Py_DECREF(encoded);
    return status < 0 ? -1 : 0;
}

PyObject *key_encode(PyObject *key)
{
    if (key == Py_None)
        return Py_NewRef(key);

    PyObject *encoded = PyUnicode_AsEncodedString(key, "utf-8", "surrogateescape");
    if (encoded && strlen(PyBytes_AS_STRING(encoded)) != (size_t)PyBytes_GET_SIZE(encoded)) {
        Py_DECREF(encoded);
        return PyErr_Format(PyExc_KeyError, "%R holds a NUL, which no key does", key);
    }
    return encoded;
}

int shape_from_python(PyObject *tuple, int64_t *numbers)
{
    if (!PyTuple_Check(tuple) || PyTuple_GET_SIZE(tuple) > TABLE_MAX_DIMENSIONS) {
        PyErr_Format(PyExc_ValueError, "expected a tuple of at most %d dimensions",
                     TABLE_MAX_DIMENSIONS);
        return -1;
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++) {
        numbers[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, i));
        if (numbers[i] < 0 && !PyErr_Occurred())
            PyErr_SetString(PyExc_ValueError, "a dimension is negative");
        if (numbers[i] < 0)
            return -1;
    }
    return (int)PyTuple_GET_SIZE(tuple);
}

int raw_layout_from_python(PyObject *tuple, struct raw_layout *raw)
{
    PyObject *shape;

    if (!PyArg_ParseTuple(tuple, "sIOiL", &raw->dtype, &raw->item_size, &shape, &raw->open_axis,
                          &raw->offset))
        return -1;

    int ndim = shape_from_python(shape, raw->shape);
    raw->ndim = (uint32_t)ndim;
    return ndim;
}

static PyObject *parse_dtype(const char *text)
{
    PyObject *module = PyImport_ImportModule("featurecache._dtypes");
    PyObject *dtype = module ? PyObject_CallMethod(module, "numpy_dtype", "s", text) : NULL;

    Py_XDECREF(module);
    return dtype;
}

PyArray_Descr *dtype_find(const char *text)
{
    static PyObject *known;

    if (!known && !(known = PyDict_New()))
        return NULL;

    PyObject *dtype = PyDict_GetItemString(known, text);
    if (!dtype) {
        PyObject *key = PyUnicode_FromString(text);
        PyObject *parsed = key ? parse_dtype(text) : NULL;

        /* Keep an entry that another thread added first, because it may be borrowed already. */
        dtype = parsed ? PyDict_SetDefault(known, key, parsed) : NULL;
        Py_XDECREF(parsed);
        Py_XDECREF(key);
    }
    return dtype == Py_None ? NULL : (PyArray_Descr *)dtype;
}

PyObject *array_over(PyArray_Descr *dtype, int ndim, const npy_intp *shape, const npy_intp *strides,
                     const void *data, bool writable, PyObject *owner)
{
    if (!owner)
        return NULL;
    Py_INCREF(dtype);

    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, dtype, ndim, shape, strides, (void *)data,
                                           writable ? NPY_ARRAY_WRITEABLE : 0, NULL);
    if (!array)
        Py_DECREF(owner);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, owner) < 0)
        Py_CLEAR(array);
    return array;
}
