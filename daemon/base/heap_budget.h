/*
 * One budget for all heap memory whose size a file or a client chooses. Claim the bytes before you
 * allocate them, and release the claim after you free them.
 *
 * A claim is granted at once, or waits its turn, or is refused because it could not fit even alone.
 * Large claims are granted in order. Small ones pass them, so that a large file delays no header.
 *
 * A granted claim is "working": its owner will release it without waiting for another claim. An
 * owner that may wait must first call heap_claim_keep(). If only kept claims stand in the way of a
 * waiting claim, they may be waiting for it, so after some seconds it is refused. Small claims that
 * pass it meanwhile do not delay that, because they may never stop coming.
 */
#pragma once

#include <stdint.h>

#include "daemon/base/waiter.h"

struct heap_budget {
    struct inbox *inbox;
    /* Releases one claim that nobody needs, such as a cached result. False if there is none. */
    bool (*reclaim)(struct heap_budget *budget);

    /* Shared with workers that grow their claims. */
    _Atomic uint64_t limit;
    _Atomic uint64_t used;

    uint64_t peak; /* the most that was used, since the owner last lowered this */
    uint64_t requested;
    uint64_t kept;
    unsigned working;
    unsigned passing; /* those of `working` that passed a waiting claim */
    struct list waiting;
    double stuck_since; /* or 0 */
    bool is_granting;
};

/* Starts zeroed. */
struct heap_claim {
    struct waiter waiter; /* the owner sets `task.done`; the status is 0 or -ENOMEM */
    uint64_t bytes;       /* granted */

    /* Private. */
    struct heap_budget *budget;
    uint64_t least;
    uint64_t requested;
    bool is_working;
    bool is_passing;
};

void heap_budget_init(struct heap_budget *budget, struct inbox *inbox,
                      bool (*reclaim)(struct heap_budget *budget));

/* Call it several times a second, even if the limit is the same. */
void heap_budget_set_limit(struct heap_budget *budget, uint64_t limit);

/* Lowers the limit, unless more than that is in use after reclaiming. */
bool heap_budget_try_limit(struct heap_budget *budget, uint64_t limit);

/* The most that one claim can have now. */
uint64_t heap_budget_largest_claim(const struct heap_budget *budget);

static inline bool heap_budget_has_waiters(const struct heap_budget *budget)
{
    return !list_is_empty(&budget->waiting);
}

/*
 * Releases what the claim has, and asks for `wanted` bytes. It gets fewer only if that is more than
 * the largest claim, and never fewer than `least`.
 */
void heap_claim_request(struct heap_budget *budget, struct heap_claim *claim, uint64_t least,
                        uint64_t wanted);

/* Raises a granted claim to `bytes`, if that is possible without waiting. From any thread. */
bool heap_claim_grow(struct heap_claim *claim, uint64_t bytes);

/* Moves up to `bytes` of a granted claim to `kept`, which must hold nothing. */
void heap_claim_keep(struct heap_claim *claim, uint64_t bytes, struct heap_claim *kept);

/* Takes any claim that is not waiting. */
void heap_claim_release(struct heap_claim *claim);
