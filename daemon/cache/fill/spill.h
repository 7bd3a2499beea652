/* A spill copies one file to the disk tier, a piece at a time, from RAM or else from its source. */
#pragma once

#include "daemon/cache/fill/fill_waiter.h"
#include "daemon/cache/freshness/recheck.h"

struct spills {
    struct io *io;
    struct rechecks *rechecks;
    struct rate_limit *rate_limit; /* the daemon's */
    struct list queue;
    struct list paused; /* by a rate limit, or because the source is down */
    unsigned running;   /* includes the paused ones */
};

void spills_init(struct spills *spills, struct io *io, struct rechecks *rechecks,
                 struct rate_limit *rate_limit);

/* Tries the paused spills again. */
void spills_tick(struct spills *spills);

/*
 * `waiter` may be NULL. It is woken with 0 once the copy is there, with -ENOSPC if the tier is off
 * or full, or with another error.
 */
void spill_request(struct spills *spills, const struct file_access *access,
                   struct fill_waiter *waiter);
