/* A limit on bytes a second. It allows a little more than one tick's worth at once. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/param.h>

#include "proto/clock.h"

/* No limit when zeroed. */
struct pace {
    uint64_t rate;
    double ready_at;
};

static inline bool pace_is_limited(const struct pace *pace)
{
    return pace && pace->rate;
}

static inline bool pace_is_ready(const struct pace *pace)
{
    return !pace || !pace->rate || pace->ready_at <= clock_now();
}

/* Cuts `bytes` down to about a tenth of a second's worth. */
static inline uint64_t pace_trim(const struct pace *pace, uint64_t bytes)
{
    return pace && pace->rate ? MIN(bytes, roundup(pace->rate / 10 + 1, 4096)) : bytes;
}

static inline void pace_spend(struct pace *pace, uint64_t bytes)
{
    if (pace && pace->rate)
        pace->ready_at =
            MAX(pace->ready_at, clock_now() - 0.15) + (double)bytes / (double)pace->rate;
}

/* Background work obeys the daemon's pace and its warm's. Either may be NULL. */
struct paces {
    struct pace *daemon;
    struct pace *warm;
};

static inline bool paces_are_ready(struct paces paces)
{
    return pace_is_ready(paces.daemon) && pace_is_ready(paces.warm);
}

static inline uint64_t paces_trim(struct paces paces, uint64_t bytes)
{
    return pace_trim(paces.warm, pace_trim(paces.daemon, bytes));
}

static inline void paces_spend(struct paces paces, uint64_t bytes)
{
    pace_spend(paces.daemon, bytes);
    pace_spend(paces.warm, bytes);
}
