/*
 * _core.File: one version of one file. It is also the base object of every ndarray that points into
 * the shared copy. It does not implement the buffer protocol, so NumPy refuses to make such an
 * array writable.
 */
#pragma once

#include "client/python/extension/extension.h"

#include "client/read/file.h"

struct file_object {
    PyObject_HEAD
    struct file file;
    unsigned flags;       /* from opening; FC_NO_WAIT and FC_NO_START also apply to reads */
    PyObject *name_owner; /* keeps the name alive; NULL if `own_name` is used */
    struct name own_name;
    struct file_object *rechecked; /* the result of file_recheck(), or NULL */
};

extern PyTypeObject file_object_type;

/* A File that is not open yet, for a name that `owner` keeps alive. */
struct file_object *file_object_new(PyObject *owner, struct name *name);

/* Opens the file and returns it. On failure it releases `self` and raises. `self` may be NULL. */
PyObject *file_object_open(struct file_object *self, unsigned flags);

/* A 1-d ndarray of bytes of the file or of its table: read-only, or private and writable. */
PyObject *file_object_buffer(struct file_object *self, bool in_table, bool writable,
                             uint64_t offset, uint64_t length);
