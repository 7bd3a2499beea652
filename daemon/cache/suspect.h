/*
 * A file that is fetched just as it is written can change again with no change to its attributes:
 * times move in steps, and a long write sets them when it starts. Such a file is a suspect, and is
 * compared with its source once more, when the sweep would next come by.
 */
#pragma once

#include "daemon/cache/file.h"
#include "daemon/cache/waiter.h"

/* Call for each file whose bytes are kept. Does nothing if it was old by then. */
void suspect_note(const struct ticket *ticket, int64_t fetched_ns);

/* Compares every suspect now, and then wakes the waiter. */
void suspects_settle(struct cache *cache, struct waiter *waiter);

void suspects_tick(struct cache *cache);
