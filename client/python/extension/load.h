/*
 * Builds the Python object that a file's tree (proto/tree.h) describes. Numbers, strings, arrays,
 * lists, tuples and dicts are made here, and the rest by the methods of _load.Makers.
 */
#pragma once

#include "client/python/extension/extension.h"

/* See _core.pyi. */
PyObject *load_build(PyObject *module, PyObject *arguments);
PyObject *load_outline(PyObject *module, PyObject *arguments);
