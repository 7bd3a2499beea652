/*
 * featurecache._record: the record of a run (client/run/record.h), for patch(). Its names are
 * described in _record.pyi. It is apart from _core, because every Python process of a run imports
 * it, and _core needs NumPy.
 */
#include <Python.h>
#include <fcntl.h>

#include "client/run/reads.h"
#include "client/run/writes.h"

static struct record *record;

/* Returns bytes. For anything that is not a path it returns NULL, and raises nothing. */
static PyObject *encode(PyObject *path)
{
    PyObject *bytes = NULL;

    if (!PyUnicode_FSConverter(path, (void *)&bytes))
        PyErr_Clear();
    return bytes;
}

static bool is_covered(PyObject *path, char *absolute)
{
    PyObject *bytes = encode(path);
    bool covered = bytes && !record_excludes(record, PyBytes_AS_STRING(bytes)) &&
                   record_covers(record, AT_FDCWD, PyBytes_AS_STRING(bytes), absolute);

    Py_XDECREF(bytes);
    return covered;
}

static PyObject *add_root(PyObject *module, PyObject *path)
{
    PyObject *bytes = encode(path);

    if (bytes)
        record_add_root(record, PyBytes_AS_STRING(bytes));
    Py_XDECREF(bytes);
    Py_RETURN_NONE;
}

static PyObject *note_write(PyObject *module, PyObject *arguments)
{
    PyObject *path;
    int kind;
    int directory;

    if (!PyArg_ParseTuple(arguments, "Oii", &path, &kind, &directory))
        return NULL;

    PyObject *bytes = encode(path);
    if (bytes) {
        PyThreadState *thread = PyEval_SaveThread();

        writes_note(record, directory < 0 ? AT_FDCWD : directory, PyBytes_AS_STRING(bytes), kind);
        PyEval_RestoreThread(thread);
    }
    Py_XDECREF(bytes);
    Py_RETURN_NONE;
}

static PyObject *may_have_changed(PyObject *module, PyObject *arguments)
{
    PyObject *path;
    unsigned long long inode = 0;

    if (!PyArg_ParseTuple(arguments, "O&|K", PyUnicode_FSConverter, &path, &inode))
        return NULL;

    bool affected = writes_may_affect(record, PyBytes_AS_STRING(path), inode);
    Py_DECREF(path);
    return PyBool_FromLong(affected);
}

static long long nanoseconds(struct timespec time)
{
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static PyObject *closed_version(PyObject *module, PyObject *argument)
{
    PyObject *path;
    struct stat now;

    if (!PyUnicode_FSConverter(argument, (void *)&path))
        return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    enum write_state state = writes_examine(record, PyBytes_AS_STRING(path), &now);
    PyEval_RestoreThread(thread);
    Py_DECREF(path);
    if (state == WRITES_CONTINUE)
        Py_RETURN_NONE;
    if (state == WRITES_NOT_FOUND)
        return PyTuple_New(0);
    return Py_BuildValue("KLLL", (unsigned long long)now.st_ino, (long long)now.st_size,
                         nanoseconds(now.st_mtim), nanoseconds(now.st_ctim));
}

static PyObject *count_open(PyObject *module, PyObject *path)
{
    char absolute[PATH_MAX];
    struct stat file;

    if (record->any_reader || !is_covered(path, absolute))
        Py_RETURN_NONE;

    /* The open has not happened yet. It may fail, or be of a directory. */
    PyThreadState *thread = PyEval_SaveThread();
    if (reads_include(record, absolute) || (stat(absolute, &file) == 0 && S_ISREG(file.st_mode)))
        reads_count_miss(record, absolute, MISS_NOT_PATCHED);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *count_served(PyObject *module, PyObject *arguments)
{
    char absolute[PATH_MAX];
    PyObject *path;
    int was_opened;

    if (!PyArg_ParseTuple(arguments, "Op", &path, &was_opened))
        return NULL;
    if (is_covered(path, absolute))
        reads_count_served(record, absolute, was_opened);
    Py_RETURN_NONE;
}

static PyObject *count_notice(PyObject *module, PyObject *unused)
{
    return PyLong_FromUnsignedLong(++record->notices);
}

static PyMethodDef functions[] = {
    {"add_root", add_root, METH_O, NULL},
    {"closed_version", closed_version, METH_O, NULL},
    {"count_notice", count_notice, METH_NOARGS, NULL},
    {"count_open", count_open, METH_O, NULL},
    {"count_served", count_served, METH_VARARGS, NULL},
    {"may_have_changed", may_have_changed, METH_VARARGS, NULL},
    {"note_write", note_write, METH_VARARGS, NULL},
    {0},
};

PyMODINIT_FUNC PyInit__record(void);

PyMODINIT_FUNC PyInit__record(void)
{
    static PyModuleDef definition = {
        PyModuleDef_HEAD_INIT,
        .m_name = "featurecache._record",
        .m_size = -1,
        .m_methods = functions,
    };

    if (!record && !(record = record_join()) && !(record = record_create(NULL)))
        return PyErr_SetFromErrno(PyExc_OSError);

    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddIntMacro(module, WRITE_CONTENT) < 0 ||
                   PyModule_AddIntMacro(module, WRITE_MAPPABLE) < 0 ||
                   PyModule_AddIntMacro(module, WRITE_NAME) < 0 ||
                   PyModule_AddIntConstant(module, "ANY_READER", record->any_reader) < 0))
        Py_CLEAR(module);
    return module;
}
