/*
 * Heap memory that file bytes pass through on their way to a client or a parser. It has a fixed
 * budget, and whoever does not fit waits in turn. One claim may exceed the budget, alone.
 */
#pragma once

#include "daemon/cache/cache.h"

struct buffer_claim {
    struct task task; /* the owner sets `done`, which runs once the bytes are its own */
    uint64_t bytes;
};

void buffer_budget_claim(struct cache *cache, struct buffer_claim *claim, uint64_t bytes);

/* Takes a zeroed claim too. */
void buffer_budget_release(struct cache *cache, struct buffer_claim *claim);

static inline bool buffer_budget_has_waiters(const struct cache *cache)
{
    return !list_is_empty(&cache->buffer_claims);
}
