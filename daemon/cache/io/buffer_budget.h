/*
 * A fixed budget for the heap buffers that hold file bytes on their way to a client or a parser.
 * Claims are granted in order. One that is larger than the budget is granted when no other is held.
 */
#pragma once

#include <stdint.h>

#include "daemon/base/inbox.h"

struct buffer_budget {
    struct inbox *inbox;
    uint64_t used;
    struct list waiting;
};

struct buffer_claim {
    struct task task; /* the owner sets `done`, which runs when the claim is granted */
    uint64_t bytes;
};

void buffer_budget_init(struct buffer_budget *budget, struct inbox *inbox);
void buffer_budget_claim(struct buffer_budget *budget, struct buffer_claim *claim, uint64_t bytes);

/* Takes a granted claim, or a zeroed one. */
void buffer_budget_release(struct buffer_budget *budget, struct buffer_claim *claim);

static inline bool buffer_budget_has_waiters(const struct buffer_budget *budget)
{
    return !list_is_empty(&budget->waiting);
}
