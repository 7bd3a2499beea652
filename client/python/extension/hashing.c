/*
 * _core.uniform: SplitMix64 of each key. In NumPy that is a dozen calls, and each lets go of the
 * GIL, which a Loader's thread may then not get back for 5 ms. A seed's batches depend on every
 * bit.
 */
#include "client/python/extension/extension.h"

#include "client/python/extension/hashing.h"

static double uniform_of(uint64_t key, uint64_t stream)
{
    uint64_t bits = key * 0x9E3779B97F4A7C15 + stream;

    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    bits ^= bits >> 31;
    return (double)(int64_t)(bits >> 11) * 0x1p-53;
}

static void fill(double *numbers, const uint64_t *keys, npy_intp count, uint64_t stream)
{
    enum { MOST_WITH_GIL = 1 << 18 }; /* about half a millisecond */
    PyThreadState *thread = count > MOST_WITH_GIL ? PyEval_SaveThread() : NULL;

    for (npy_intp i = 0; i < count; i++)
        numbers[i] = uniform_of(keys[i], stream);
    if (thread)
        PyEval_RestoreThread(thread);
}

PyObject *hashing_uniform(PyObject *module, PyObject *arguments)
{
    unsigned long long stream;
    PyObject *object;

    if (!PyArg_ParseTuple(arguments, "OK", &object, &stream))
        return NULL;

    PyArrayObject *keys = (PyArrayObject *)PyArray_FROM_OTF(object, NPY_INT64, NPY_ARRAY_IN_ARRAY);
    if (!keys)
        return NULL;

    PyObject *numbers = PyArray_SimpleNew(PyArray_NDIM(keys), PyArray_DIMS(keys), NPY_FLOAT64);
    if (numbers)
        fill(PyArray_DATA((PyArrayObject *)numbers), PyArray_DATA(keys), PyArray_SIZE(keys),
             stream);
    Py_DECREF(keys);
    return numbers;
}
