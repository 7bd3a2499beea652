/*
 * A limit on bytes a second. After a pause it allows a burst of 0.15 seconds' worth, which is a
 * little more than the time between two ticks of the cache.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/param.h>

#include "proto/clock.h"

/* No limit when zeroed. */
struct rate_limit {
    uint64_t rate;
    double ready_at;
};

static inline bool rate_limit_is_set(const struct rate_limit *limit)
{
    return limit && limit->rate;
}

static inline bool rate_limit_is_ready(const struct rate_limit *limit)
{
    return !limit || !limit->rate || limit->ready_at <= clock_now();
}

/* Cuts `bytes` down to about a tenth of a second's worth. */
static inline uint64_t rate_limit_trim(const struct rate_limit *limit, uint64_t bytes)
{
    return limit && limit->rate ? MIN(bytes, roundup(limit->rate / 10 + 1, 4096)) : bytes;
}

static inline void rate_limit_spend(struct rate_limit *limit, uint64_t bytes)
{
    if (limit && limit->rate)
        limit->ready_at =
            MAX(limit->ready_at, clock_now() - 0.15) + (double)bytes / (double)limit->rate;
}

/* Background work obeys both the daemon's limit and its warm's. Either may be NULL. */
struct rate_limits {
    struct rate_limit *daemon;
    struct rate_limit *warm;
};

static inline bool rate_limits_are_ready(struct rate_limits limits)
{
    return rate_limit_is_ready(limits.daemon) && rate_limit_is_ready(limits.warm);
}

static inline uint64_t rate_limits_trim(struct rate_limits limits, uint64_t bytes)
{
    return rate_limit_trim(limits.warm, rate_limit_trim(limits.daemon, bytes));
}

static inline void rate_limits_spend(struct rate_limits limits, uint64_t bytes)
{
    rate_limit_spend(limits.daemon, bytes);
    rate_limit_spend(limits.warm, bytes);
}
