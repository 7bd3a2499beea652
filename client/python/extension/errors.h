/*
 * Turns the library's errors into Python exceptions, and lets Python signals interrupt its waits.
 */
#pragma once

#include <Python.h>

#include "client/call.h"

extern PyObject *format_error;

int errors_add_to(PyObject *module);

/* The exception for a call's failure. */
PyObject *errors_make(const struct call *call, int status);

/* Raises it, and returns NULL. */
PyObject *errors_raise(const struct call *call, int status);

/*
 * A call that runs without the GIL. While it waits, it takes the GIL regularly to run signal
 * handlers.
 */
struct released_call {
    struct call call;
    PyThreadState *thread;
    PyObject *cancelled; /* a callable that ends a wait by returning true, or None */
};

void released_call_init(struct released_call *released, unsigned flags, PyObject *cancelled);

/* Gives up the GIL. */
struct call *released_call_begin(struct released_call *released);

/* Takes the GIL back. Returns -1, with an exception raised, if `status` is a failure. */
int released_call_end(struct released_call *released, int status);
