/*
 * A file that is fetched just as it is written can change again with no change to its attributes:
 * times move in steps, and a long write sets them when it starts. Such a file is a recheck, and is
 * compared with its source once more, when the sweep would next come by.
 */
#pragma once

#include "daemon/base/waiter.h"
#include "daemon/cache/catalog/file.h"

/* Call for each file whose bytes are kept. Does nothing if it was old by then. */
void recheck_if_recent(const struct file_access *access, int64_t fetched_ns);

/* Compares every recheck now, and then wakes the waiter. */
void rechecks_run_all(struct cache *cache, struct waiter *waiter);

void rechecks_tick(struct cache *cache);
