/*
 * The library that `featurectl run --any-reader` preloads. It replaces the libc functions that open
 * a file, so that a read-only open under the run's paths returns a descriptor from fc_open_fd().
 * That is a real file. So read(), mmap(), dup(), fork() and exec() need no replacement, and a call
 * that we do not replace goes to the source and is still right.
 *
 *   libc/      the replacements, which call the next definition for whatever is not served
 *   serve.c    decides whether an open or a stat() is served, and serves it
 *   caller.c   whether the client library may be called from here
 *   database.c keeps databases that rely on locks at their source
 *
 * Our own calls to libc reach the replacements too. `preload_is_inside` sends them straight on.
 */
#pragma once

#include "client/run/writes.h"

/* This model of thread-local storage never allocates, so a signal handler may use it. */
#define PRELOAD_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

/* NULL until the library's constructor has run, and in a process that it leaves alone. */
extern struct record *preload_record;

extern PRELOAD_THREAD_LOCAL bool preload_is_inside;

/* Like writes_note(), for any arguments of the program's. It keeps errno. */
void preload_note_write(int directory, const char *path, enum write_kind kind);
