/*
 * _core.File: one version of one file. It is also the base of every ndarray on the shared copy, and
 * offers no buffer, so NumPy refuses to make such an array writable.
 */
#pragma once

#include "client/python/extension/extension.h"

#include "client/read/file.h"

struct file_object {
    PyObject_HEAD
    struct file file;
    unsigned flags;       /* its reads wait as its open did */
    PyObject *name_owner; /* NULL if the name is its own */
    struct name own_name;
};

extern PyTypeObject file_object_type;

/* A File that is not open yet, for a name that `owner` keeps alive. */
struct file_object *file_object_new(PyObject *owner, struct name *name);

/* Opens it and returns it, or drops it and raises. Takes NULL. */
PyObject *file_object_open(struct file_object *self, unsigned flags);

/* A 1-d ndarray of bytes of the file or of its table: read-only, or private and writable. */
PyObject *file_object_buffer(struct file_object *self, bool in_table, bool writable,
                             uint64_t offset, uint64_t length);
