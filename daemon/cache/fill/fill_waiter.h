/* Someone who waits for a file to reach RAM or the disk tier, and what they ask of that work. */
#pragma once

#include "daemon/base/priority.h"
#include "daemon/base/waiter.h"
#include "daemon/cache/fill/admission.h"
#include "daemon/cache/io/rate_limit.h"

/*
 * Woken with 0, -ENOSPC if there is no room, -ENOMEM if there is too little heap to parse the file,
 * -ESTALE if the file was dropped, or a read's error.
 */
struct fill_waiter {
    struct waiter waiter;
    enum fill_reason reason;
    enum priority priority; /* an urgent waiter is also woken if the source is down */
    bool is_abandoned;      /* no longer wanted: set it, then call fill_cancel_if_unwanted() */
    struct rate_limit *rate_limit; /* or NULL */
    uint64_t *fetched;             /* or NULL; grows as pieces arrive */
};

/* The waiter with the highest rate limit, which the work follows. NULL if all are abandoned. */
struct fill_waiter *fill_waiters_fastest(const struct list *waiters);
