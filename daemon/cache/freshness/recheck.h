/*
 * A file that is fetched while it is being written can change again with no change to its size or
 * times: file times advance in steps, and a long write sets them when it starts. A sweep cannot see
 * that. So a file that was fetched just after it was modified is later compared with its source,
 * byte for byte, after half the `revalidate` interval.
 */
#pragma once

#include "daemon/base/waiter.h"
#include "daemon/cache/catalog/file_access.h"
#include "daemon/cache/io/io.h"

struct rechecks {
    struct io *io;
    struct list queue; /* the earliest due first */
    struct list waiters;
    unsigned running;
};

void rechecks_init(struct rechecks *rechecks, struct io *io);

/* Starts the comparisons that are due. */
void rechecks_tick(struct rechecks *rechecks);

/* Starts all of them now, and wakes the waiter when they have ended. */
void rechecks_run_all(struct rechecks *rechecks, struct waiter *waiter);

/* Call for each file whose bytes are kept. It does nothing if the file was old when fetched. */
void recheck_if_recent(struct rechecks *rechecks, const struct file_access *access,
                       int64_t fetched_ns);

/* Whether the file had just been modified when it was fetched. */
bool recheck_is_needed(const struct file *file, int64_t fetched_ns);
