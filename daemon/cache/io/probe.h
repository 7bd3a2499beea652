/*
 * A probe gets the table of a file that is not resident. It fetches the first bytes, runs the
 * parser, fetches the ranges that the parser says are missing, and repeats that until it has a
 * table. All who probe one file at the same time share one attempt.
 *
 * A file that cannot be read by rows is saved to the disk tier with its table (disk_table.h). A
 * later probe reads only that table.
 */
#pragma once

#include "daemon/cache/catalog/file_access.h"
#include "daemon/cache/catalog/heap_table.h"
#include "daemon/cache/io/io.h"

struct probe {
    const struct file_access *access;
    bool may_fetch_all; /* if false, a file whose parser needs most of it may end in -EFBIG */
    void (*done)(struct probe *probe); /* never inside the call */

    int status;
    struct heap_table *table; /* for the caller to release; TABLE_NO_MEMORY if the budget refused */
    int64_t saved_ns;         /* when the bytes that go to the disk tier were fetched, or 0 */

    /* Private. */
    struct list link;
};

void probe_start(struct io *io, struct probe *probe);
