#include "client/python/extension/extension.h"

PyObject *format_error;
static PyObject *not_decoded;
static PyObject *not_served;
static PyObject *unavailable;
static PyObject *stale;

static int add(PyObject *module, PyObject **type, const char *name, PyObject *base, const char *doc)
{
    *type = PyErr_NewExceptionWithDoc(name, doc, base, NULL);
    return *type ? PyModule_AddObjectRef(module, strrchr(name, '.') + 1, *type) : -1;
}

int errors_add_to(PyObject *module)
{
    if (add(module, &format_error, "featurecache.FormatError", PyExc_ValueError,
            "The file is not in a format that featurecache reads, or is damaged.") < 0 ||
        add(module, &not_decoded, "featurecache._core.NotDecoded", PyExc_OSError,
            "The cache has no result of that decoder for the file.") < 0 ||
        add(module, &not_served, "featurecache.NotServed", PyExc_OSError,
            "The path is outside every source of the daemon.") < 0 ||
        add(module, &unavailable, "featurecache.Unavailable", PyExc_OSError,
            "There is no daemon, or no answer came in time.") < 0)
        return -1;
    return add(module, &stale, "featurecache._core.Stale", PyExc_OSError,
               "A file that is not mapped changed after it was opened.");
}

/*
 * The exceptions that are not OSErrors. They have no `filename`, so their text includes the path.
 */
static PyObject *plain_type_of(int status)
{
    switch (-status) {
    case EBADMSG:
        return format_error;
    case ENOKEY:
        return PyExc_KeyError;
    case ERANGE:
        return PyExc_IndexError;
    case ENOMEM:
        return PyExc_MemoryError;
    default:
        return NULL;
    }
}

/* OSError itself picks the subclass for the other codes. */
static PyObject *os_type_of(int status)
{
    switch (-status) {
    case ENOMSG:
        return not_decoded;
    case EXDEV:
        return not_served;
    case EHOSTDOWN:
        return unavailable;
    case ESTALE:
        return stale;
    default:
        return PyExc_OSError;
    }
}

static PyObject *sentence(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

PyObject *errors_make(const struct call *call, int status)
{
    const char *text = call->error.text;
    PyObject *plain = plain_type_of(status);

    if (plain) {
        struct fc_error named;

        call_finish(call, status, &named);
        return PyObject_CallFunction(plain, "N", sentence(named.text));
    }
    if (!call->subject)
        return PyObject_CallFunction(os_type_of(status), "iN", -status, sentence(text));

    /* An OSError prints its filename, so remove the path from the text. */
    size_t length = strlen(call->subject);
    if (strncmp(text, call->subject, length) == 0 && strncmp(text + length, ": ", 2) == 0)
        text += length + 2;
    return PyObject_CallFunction(os_type_of(status), "iNN", -status, sentence(text),
                                 PyUnicode_DecodeFSDefault(call->subject));
}

PyObject *errors_raise(const struct call *call, int status)
{
    PyObject *exception = errors_make(call, status);

    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    return NULL;
}

static bool is_interrupted(void *context)
{
    struct released_call *released = context;

    PyEval_RestoreThread(released->thread);
    bool interrupted = PyErr_CheckSignals() < 0;
    if (!interrupted && released->cancelled != Py_None) {
        PyObject *answer = PyObject_CallNoArgs(released->cancelled);

        interrupted = !answer || PyObject_IsTrue(answer) != 0;
        Py_XDECREF(answer);
    }
    released->thread = PyEval_SaveThread();
    return interrupted;
}

void released_call_init(struct released_call *released, unsigned flags, PyObject *cancelled)
{
    call_init(&released->call, flags);
    released->call.interrupted = is_interrupted;
    released->call.context = released;
    released->cancelled = cancelled;
}

struct call *released_call_begin(struct released_call *released)
{
    released->thread = PyEval_SaveThread();
    return &released->call;
}

int released_call_end(struct released_call *released, int status)
{
    PyEval_RestoreThread(released->thread);
    if (status < 0 && !PyErr_Occurred())
        errors_raise(&released->call, status);
    return status < 0 ? -1 : 0;
}
