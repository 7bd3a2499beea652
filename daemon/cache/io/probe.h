/*
 * A probe gets the table of a file that is not resident. It fetches the first bytes, runs the
 * parser, fetches the ranges that the parser says are missing, and repeats that until it has a
 * table.
 */
#pragma once

#include "daemon/cache/catalog/file_access.h"
#include "daemon/cache/io/io.h"

struct probe {
    const struct file_access *access;
    bool may_fetch_all; /* if false, a file whose parser needs most of it ends in -EFBIG */
    void (*done)(struct probe *probe); /* never inside the call */

    int status;
    struct table *table; /* for the caller to free */
};

void probe_start(struct io *io, struct probe *probe);
