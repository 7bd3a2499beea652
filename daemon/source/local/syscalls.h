/*
 * The system calls of the local back end. They block, and use the calling thread's credentials.
 * None follows a link, so a path fails if part of it has become a link since it was resolved.
 */
#pragma once

#include <dirent.h>

#include "daemon/source/query.h"

enum { SYSCALLS_MAX_READ = 4 << 20 };

/* Fills in the node, and the target of a link. */
int syscalls_find(const char *path, struct query *answer);

int syscalls_open_directory(const char *path, DIR **directory);

/* Adds the next name, with its node if `describe`. Returns 1, or 0 at the end. */
int syscalls_list_next(DIR *directory, bool describe, struct query *answer);

/* Returns an fd, or -ESTALE if the path no longer leads to that version. */
int syscalls_open_version(const char *path, const struct file_version *version);

/* Reads in pieces, all in flight at once. -ESTALE if the file ends first. */
int syscalls_read(int fd, char *buffer, size_t length, uint64_t offset);

/* -ESTALE if the open file is no longer that version. */
int syscalls_check_version(int fd, const struct file_version *version);
