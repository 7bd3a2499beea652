/* Compares what the cache has of a file, in RAM or on disk, with its source. */
#pragma once

#include "daemon/cache/io/fetch.h"
#include "daemon/cache/io/fingerprint.h"

struct compare {
    struct file_access access;             /* owned by the caller */
    unsigned check_rate;                   /* most calls a second to the source; 0 is no limit */
    void (*done)(struct compare *compare); /* never inside the call */

    int status; /* -ESTALE if they differ, and then the file has been dropped */

    /* Private. */
    struct io *io;
    struct fetch cached;
    struct fetch source;
    struct heap_claim claim;
    struct fingerprint fingerprint;
    char *buffers;
};

/* Whether the cache has the file's bytes, in RAM or on disk, or their fingerprint. */
bool compare_is_possible(const struct file *file);

void compare_start(struct io *io, struct compare *compare);
