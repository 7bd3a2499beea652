/*
 * The system calls of the local back end. They block, and use the calling thread's credentials.
 * None follows a link, so a path fails if part of it has become a link since it was resolved.
 */
#pragma once

#include <dirent.h>

#include "daemon/source/query.h"

enum {
    SYSCALLS_MAX_READ = 4 << 20,
    SYSCALLS_BLOCK = 4096, /* the alignment for O_DIRECT */
};

/* Fills in the node, and the target of a link. */
int syscalls_find(struct query *answer);

int syscalls_open_directory(const char *path, DIR **directory);

/* Adds the next name, with its node if `with_node`. Returns 1, or 0 at the end. */
int syscalls_list_next(DIR *directory, bool with_node, struct query *answer);

/* Returns an fd, or -ESTALE if the query's path no longer leads to its version. */
int syscalls_open_version(const struct query *query);

/* Call it before syscalls_read(). */
int syscalls_prepare_reads(int fd, bool uses_page_cache);

/*
 * Reads in pieces that are in flight together. -ESTALE if the file ends first. `buffer` and
 * `offset` are aligned to a block, and the buffer has room for the whole of the last block.
 */
int syscalls_read(int fd, char *buffer, size_t length, uint64_t offset);

/* -ESTALE if the open file is no longer the query's version. */
int syscalls_check_version(int fd, const struct query *query);
