/* The files that a process has open, from /proc. A process that we may not look at has none. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>
#include <sys/types.h>

/*
 * Calls `visit` with the process's fd directory and each name in it, until it returns true. Returns
 * whether it did.
 */
bool process_visit_fds(pid_t process, bool (*visit)(int directory, const char *name, void *context),
                       void *context);

/* Whether it has `file` open for writing. */
bool process_writes_to(pid_t process, const struct stat *file);

/* Whether it has a shared, writable map of `file`. That needs no open descriptor. */
bool process_maps_for_writing(pid_t process, const struct stat *file);
