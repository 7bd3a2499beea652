/* Paths, keys, shapes and dtypes, between their forms in Python and in C. */
#pragma once

#include "client/read/view.h"

/* Like name_init(), for a str, bytes or os.PathLike, or for a tuple of that and a decoder's tag.
 * Every function here raises on failure. */
int name_from_python(struct name *name, PyObject *path);

/* A str or None, as a new reference to bytes or None. */
PyObject *key_encode(PyObject *key);

static inline const char *key_text(PyObject *encoded)
{
    return encoded == Py_None ? NULL : PyBytes_AS_STRING(encoded);
}

/* Reads a tuple of at most TABLE_MAX_DIMENSIONS non-negative integers. Returns their count. */
int shape_from_python(PyObject *tuple, int64_t *numbers);

/* Reads what _layout.raw_for_c() makes, from which `raw` then borrows. */
int raw_layout_from_python(PyObject *tuple, struct raw_layout *raw);

/*
 * Returns a borrowed reference. For a type that only PyTorch has, it returns NULL without raising.
 */
PyArray_Descr *dtype_find(const char *text);

/* An ndarray on memory that `owner` keeps alive. It takes over the reference to `owner`. */
PyObject *array_over(PyArray_Descr *dtype, int ndim, const npy_intp *shape, const npy_intp *strides,
                     const void *data, bool writable, PyObject *owner);
