#pragma once

#include <Python.h>

/* _core.uniform() */
PyObject *hashing_uniform(PyObject *module, PyObject *arguments);
