/* A spill copies one file to the disk tier, a piece at a time, from RAM or else from its source. */
#pragma once

#include "daemon/cache/fill/fill.h"

/*
 * `waiter` may be NULL. It is woken with 0 once the copy is there, with -ENOSPC if the tier is off
 * or full, or with an error.
 */
void spill_request(const struct file_access *access, struct fill_waiter *waiter);

/* Goes on with spills that were held back by a rate_limit or an outage. */
void spills_tick(struct cache *cache);
