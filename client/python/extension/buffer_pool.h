/* _core.BufferPool, for the other files of the extension. */
#pragma once

#include "client/python/extension/extension.h"

/* A C-contiguous ndarray whose memory returns to `pool`. It raises on failure. */
PyObject *buffer_pool_take(PyObject *pool, PyArray_Descr *dtype, int ndim, const int64_t *shape);
