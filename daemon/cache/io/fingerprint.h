/*
 * Hashes all the bytes of a file. A later hash of its source then shows whether it has changed,
 * even if the cache has not kept the bytes.
 */
#pragma once

#include "daemon/cache/io/fetch.h"

struct fingerprint {
    const struct file_access *access;
    bool source_only;
    void (*done)(struct fingerprint *fingerprint); /* never inside the call */

    int status;
    uint64_t value; /* never 0 */

    /* Private. */
    struct io *io;
    struct heap_claim claim;
    struct fetch fetch;
};

void fingerprint_start(struct io *io, struct fingerprint *fingerprint);
