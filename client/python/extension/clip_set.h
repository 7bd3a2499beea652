/* _core.ClipSet, for the other files of the extension. */
#pragma once

#include "client/python/extension/extension.h"

#include "client/read/clips.h"

struct clips *clips_of(PyObject *set);

/* Whether it is an ndarray that C can read as int64_t[]. */
bool is_int64_array(PyObject *object);

/*
 * Reads a _core._Column, from which `column` then borrows. `*offset` is its place in a batch, which
 * the caller adds to the batch's address for `column->to`. It raises on failure.
 */
int column_from_python(PyObject *tuple, struct gather_column *column, Py_ssize_t *offset);
