/* Shared by all files of featurecache._core. Include it first, because Python.h must come first. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* One table of NumPy's functions for the whole module, which module.c fills. */
#define PY_ARRAY_UNIQUE_SYMBOL featurecache_numpy
#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#ifndef EXTENSION_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "client/python/extension/convert.h"
#include "client/python/extension/errors.h"

/* PyVarObject_HEAD_INIT, in a form that can be written after `.ob_base =`. */
#define STATIC_TYPE {PyObject_HEAD_INIT(NULL) 0}

extern PyTypeObject batcher_type;
extern PyTypeObject buffer_type;
extern PyTypeObject buffer_pool_type;
extern PyTypeObject claim_type;
extern PyTypeObject clip_set_type;
extern PyTypeObject connection_type;
extern PyTypeObject retry_timer_type;
extern PyTypeObject reader_type;
