/* Compares what the cache has of a file, in RAM or on disk, with its source. */
#pragma once

#include "daemon/cache/io/fetch.h"

struct compare {
    struct file_access access;             /* the caller's */
    void (*done)(struct compare *compare); /* never inside the call */

    int status; /* -ESTALE if they differ, and then the file has been dropped */

    /* Private. */
    struct fetch ours;
    struct fetch theirs;
    char *buffers;
};

/* Whether there is anything to compare. */
bool compare_is_possible(const struct file *file);

void compare_start(struct compare *compare);
