/*
 * A source that was just written can change again with no change to its version (recheck.h). The
 * cache need not have the bytes that a decoder read. So before such a file is decoded, this takes
 * its fingerprint, and the recheck compares that. If it differs, the file and its results go.
 */
#pragma once

#include "daemon/cache/freshness/recheck.h"
#include "daemon/cache/io/fingerprint.h"

/* All private. */
struct decode_watch {
    struct rechecks *rechecks;
    struct waiter *waiter;
    struct fingerprint fingerprint;
    int64_t started_ns;
};

/* Wakes the waiter with 0 or a read's error. For a file that is old, it reads nothing. */
void decode_watch_start(struct decode_watch *watch, struct rechecks *rechecks,
                        const struct file_access *source, struct waiter *waiter);
