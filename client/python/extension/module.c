/* featurecache._core. Its names are described in _core.pyi. */
#define EXTENSION_IMPORTS_NUMPY
#include "client/python/extension/file_object.h"

#include "client/connection/autostart.h"
#include "client/python/extension/hashing.h"
#include "client/python/extension/load.h"
#include "client/read/descriptor.h"
#include "client/read/listing.h"
#include "client/read/private_map.h"
#include "proto/units.h"

static PyObject *absolute(PyObject *module, PyObject *path)
{
    struct name name;

    if (name_from_python(&name, path) < 0)
        return NULL;

    PyObject *text = PyUnicode_DecodeFSDefault(name.path);
    name_clear(&name);
    return text;
}

static PyObject *list_of(const struct fc_entry *entries, size_t count)
{
    PyObject *list = PyList_New((Py_ssize_t)count);

    for (size_t i = 0; list && i < count; i++) {
        PyObject *entry =
            Py_BuildValue("Ni", PyUnicode_DecodeFSDefault(entries[i].name), entries[i].kind);

        if (entry)
            PyList_SET_ITEM(list, (Py_ssize_t)i, entry);
        else
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *list_directory(PyObject *module, PyObject *path)
{
    struct released_call released;
    struct fc_entry *entries = NULL;
    struct name name;
    size_t count = 0;

    if (name_from_python(&name, path) < 0)
        return NULL;
    released_call_init(&released, 0, Py_None);

    int status = listing_read(name.path, &entries, &count, released_call_begin(&released));
    PyObject *list = released_call_end(&released, status) < 0 ? NULL : list_of(entries, count);
    free(entries);
    name_clear(&name);
    return list;
}

static PyObject *open_fd(PyObject *module, PyObject *arguments)
{
    struct released_call released;
    struct name name;
    PyObject *path;
    unsigned flags;

    if (!PyArg_ParseTuple(arguments, "OI", &path, &flags) || name_from_python(&name, path) < 0)
        return NULL;
    released_call_init(&released, flags, Py_None);

    int fd = descriptor_open(&name, released_call_begin(&released));
    PyObject *number =
        released_call_end(&released, fd < 0 ? fd : 0) < 0 ? NULL : PyLong_FromLong(fd);
    if (!number && fd >= 0)
        close(fd);
    name_clear(&name);
    return number;
}

static PyObject *shard_of(PyObject *module, PyObject *arguments)
{
    PyObject *path;
    const char *rule_name;
    int count;

    if (!PyArg_ParseTuple(arguments, "O&si", PyUnicode_FSConverter, &path, &rule_name, &count))
        return NULL;

    int rule = shard_rule_named(rule_name);
    PyObject *shard =
        rule >= 0 && count > 0
            ? PyLong_FromUnsignedLong(path_shard(PyBytes_AS_STRING(path), rule, (uint32_t)count))
            : PyErr_Format(PyExc_ValueError, "there cannot be %d shards by %s", count, rule_name);
    Py_DECREF(path);
    return shard;
}

static PyObject *parse_size(PyObject *module, PyObject *argument)
{
    const char *text = PyUnicode_AsUTF8(argument);
    struct error error;
    uint64_t bytes;

    if (!text)
        return NULL;
    if (units_parse_size(text, 0, &bytes, &error) < 0)
        return PyErr_Format(PyExc_ValueError, "%s", error.text);
    return PyLong_FromUnsignedLongLong(bytes);
}

static PyObject *parse_time(PyObject *module, PyObject *argument)
{
    const char *text = PyUnicode_AsUTF8(argument);
    struct error error;
    double seconds;

    if (!text)
        return NULL;
    if (units_parse_time(text, &seconds, &error) < 0)
        return PyErr_Format(PyExc_ValueError, "%s", error.text);
    return PyFloat_FromDouble(seconds);
}

static PyObject *format_size(PyObject *module, PyObject *argument)
{
    uint64_t bytes = PyLong_AsUnsignedLongLong(argument);

    return PyErr_Occurred() ? NULL : PyUnicode_FromString(units_size(bytes).text);
}

static PyObject *make_error(PyObject *module, PyObject *arguments)
{
    struct call call;
    const char *text;
    int code;

    call_init(&call, 0);
    if (!PyArg_ParseTuple(arguments, "iss", &code, &text, &call.subject))
        return NULL;
    return errors_make(&call, error_set(&call.error, -abs(code), "%s", text));
}

static PyObject *is_refused(PyObject *module, PyObject *path)
{
    struct name name = {0};
    struct file file = {.name = &name};

    if (name_from_python(&name, path) < 0)
        return NULL;

    bool refused = file_find(&file) && file.table->refusal;
    file_close(&file);
    name_clear(&name);
    return PyBool_FromLong(refused);
}

static PyObject *set_program(PyObject *module, PyObject *path)
{
    static struct name program;

    if (!program.path && name_from_python(&program, path) < 0)
        return NULL;
    autostart_set_program(program.path);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"absolute", absolute, METH_O, NULL},
    {"build", load_build, METH_VARARGS, NULL},
    {"format_size", format_size, METH_O, NULL},
    {"is_refused", is_refused, METH_O, NULL},
    {"list_directory", list_directory, METH_O, NULL},
    {"make_error", make_error, METH_VARARGS, NULL},
    {"open_fd", open_fd, METH_VARARGS, NULL},
    {"outline", load_outline, METH_VARARGS, NULL},
    {"parse_size", parse_size, METH_O, NULL},
    {"parse_time", parse_time, METH_O, NULL},
    {"path_shard", shard_of, METH_VARARGS, NULL},
    {"set_program", set_program, METH_O, NULL},
    {"uniform", hashing_uniform, METH_VARARGS, NULL},
    {0},
};

static PyTypeObject *const types[] = {
    &buffer_type,     &batcher_type,     &buffer_pool_type, &claim_type,  &clip_set_type,
    &connection_type, &file_object_type, &retry_timer_type, &reader_type,
};

static const struct {
    const char *name;
    long value;
} constants[] = {
    {"WHOLE", FC_WHOLE},
    {"CHECK", FC_CHECK},
    {"NO_WAIT", FC_NO_WAIT},
    {"NO_START", FC_NO_START},
    {"NO_FILL", FILE_NO_FILL},
    {"REUSE_DESCRIPTION", FILE_REUSE_DESCRIPTION},
    {"PAD_VALUE", FC_PAD_VALUE},
    {"PAD_EDGE", FC_PAD_EDGE},
    {"PAD_WRAP", FC_PAD_WRAP},
    {"KIND_FILE", FC_FILE},
    {"KIND_DIRECTORY", FC_DIRECTORY},
    {"KIND_LINK", FC_LINK},
    {"MAX_COPY", PRIVATE_MAX_COPY},
};

static int fill(PyObject *module)
{
    for (size_t i = 0; i < Py_ARRAY_LENGTH(types); i++)
        if (PyModule_AddType(module, types[i]) < 0)
            return -1;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(constants); i++)
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            return -1;
    if (PyModule_AddStringConstant(module, "VERSION", fc_version()) < 0 ||
        PyModule_AddStringConstant(module, "KEY_SEPARATOR", (char[]){TABLE_KEY_SEPARATOR, 0}) < 0)
        return -1;
    return errors_add_to(module);
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    static PyModuleDef definition = {
        PyModuleDef_HEAD_INIT,
        .m_name = "featurecache._core",
        .m_size = -1,
        .m_methods = functions,
    };

    import_array();

    PyObject *module = PyModule_Create(&definition);
    if (module && fill(module) < 0)
        Py_CLEAR(module);
    return module;
}
