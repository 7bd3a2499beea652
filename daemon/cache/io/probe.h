/* Gets the table of a file that is not resident, by fetching only what its parser asks for. */
#pragma once

#include "daemon/cache/catalog/file.h"

struct probe {
    const struct file_access *access;
    bool may_fetch_all; /* without it, a file that has no rows ends in -EFBIG, to be filled */
    void (*done)(struct probe *probe); /* never inside the call */

    int status;
    struct table *table; /* for the caller to free */
};

void probe_start(struct probe *probe);
