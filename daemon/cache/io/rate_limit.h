/* A limit on bytes a second. It allows a little more than one tick's worth at once. */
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

static inline bool rate_limit_is_limited(const struct rate_limit *rate_limit)
{
    return rate_limit && rate_limit->rate;
}

static inline bool rate_limit_is_ready(const struct rate_limit *rate_limit)
{
    return !rate_limit || !rate_limit->rate || rate_limit->ready_at <= clock_now();
}

/* Cuts `bytes` down to about a tenth of a second's worth. */
static inline uint64_t rate_limit_trim(const struct rate_limit *rate_limit, uint64_t bytes)
{
    return rate_limit && rate_limit->rate ? MIN(bytes, roundup(rate_limit->rate / 10 + 1, 4096))
                                          : bytes;
}

static inline void rate_limit_spend(struct rate_limit *rate_limit, uint64_t bytes)
{
    if (rate_limit && rate_limit->rate)
        rate_limit->ready_at = MAX(rate_limit->ready_at, clock_now() - 0.15) +
                               (double)bytes / (double)rate_limit->rate;
}

/* Background work obeys the daemon's rate_limit and its warm's. Either may be NULL. */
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
