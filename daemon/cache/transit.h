/*
 * Heap memory that file bytes pass through on their way to a client or a parser. It has a fixed
 * budget, and whoever does not fit waits in turn. One claim may exceed the budget, alone.
 */
#pragma once

#include "daemon/cache/cache.h"

struct transit {
    struct task task; /* the owner sets `done`, which runs once the bytes are its own */
    uint64_t bytes;
};

void transit_claim(struct cache *cache, struct transit *transit, uint64_t bytes);

/* Takes a zeroed transit too. */
void transit_release(struct cache *cache, struct transit *transit);

static inline bool transit_is_congested(const struct cache *cache)
{
    return !list_is_empty(&cache->transit_queue);
}
