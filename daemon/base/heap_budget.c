#include "daemon/base/heap_budget.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/param.h>

#include "proto/clock.h"

enum {
    SMALL_CLAIM = 4 << 20,
    /* More large buffers than this at once would not make the network or the parsers faster. */
    MAX_REQUESTED = 512 << 20,
};

/* Longer than a client may leave its reply unread. */
static const double STUCK_SECONDS = 3;

void heap_budget_init(struct heap_budget *budget, struct inbox *inbox,
                      bool (*reclaim)(struct heap_budget *budget))
{
    *budget = (struct heap_budget){.inbox = inbox, .reclaim = reclaim};
    list_init(&budget->waiting);
}

/* An eighth is left, so that a steady flow of small claims cannot starve the largest one. */
uint64_t heap_budget_largest_claim(const struct heap_budget *budget)
{
    return budget->limit / 8 * 7;
}

static bool take(struct heap_budget *budget, uint64_t bytes)
{
    uint64_t used = budget->used;

    while (used + bytes <= budget->limit)
        if (atomic_compare_exchange_weak(&budget->used, &used, used + bytes))
            return true;
    return false;
}

static void answer(struct heap_claim *claim, int status)
{
    list_remove(&claim->waiter.task.link);
    waiter_wake(claim->budget->inbox, &claim->waiter, status);
}

static struct heap_claim *first_waiting(const struct heap_budget *budget)
{
    return list_first(&budget->waiting, struct heap_claim, waiter.task.link);
}

static uint64_t bytes_to_grant(const struct heap_claim *claim)
{
    return MIN(claim->requested, heap_budget_largest_claim(claim->budget));
}

static bool try_grant(struct heap_budget *budget, struct heap_claim *claim, uint64_t bytes)
{
    if (bytes > SMALL_CLAIM && budget->working && budget->requested > SMALL_CLAIM &&
        budget->requested + bytes > MAX_REQUESTED)
        return false;
    while (!take(budget, bytes))
        if (!budget->reclaim(budget))
            return false;
    claim->bytes = claim->requested = bytes;
    claim->is_working = true;
    budget->requested += bytes;
    budget->working++;
    claim->is_passing = claim != first_waiting(budget);
    if (claim->is_passing)
        budget->passing++;
    else
        budget->stuck_since = 0;
    answer(claim, 0);
    return true;
}

static void grant_waiting(struct heap_budget *budget)
{
    bool is_blocked = false;

    /* Reclaiming releases claims, and that leads here again. */
    if (budget->is_granting)
        return;
    budget->is_granting = true;
    list_for_each (claim, &budget->waiting, struct heap_claim, waiter.task.link) {
        uint64_t bytes = bytes_to_grant(claim);

        if (bytes < claim->least)
            answer(claim, -ENOMEM);
        else if ((is_blocked && bytes > SMALL_CLAIM) || !try_grant(budget, claim, bytes))
            is_blocked = true;
    }
    budget->is_granting = false;
}

static void refuse_if_stuck(struct heap_budget *budget)
{
    struct heap_claim *first = first_waiting(budget);

    if (!first || budget->working > budget->passing ||
        budget->kept + bytes_to_grant(first) <= budget->limit)
        budget->stuck_since = 0;
    else if (budget->stuck_since == 0)
        budget->stuck_since = clock_now();
    else if (clock_now() - budget->stuck_since > STUCK_SECONDS)
        answer(first, -ENOMEM);
}

void heap_budget_set_limit(struct heap_budget *budget, uint64_t limit)
{
    budget->limit = limit;
    budget->peak = MAX(budget->peak, budget->used);
    grant_waiting(budget);
    refuse_if_stuck(budget);
}

bool heap_budget_try_limit(struct heap_budget *budget, uint64_t limit)
{
    while (budget->used > limit)
        if (!budget->reclaim(budget))
            return false;
    budget->limit = MIN(budget->limit, limit);
    return true;
}

void heap_claim_request(struct heap_budget *budget, struct heap_claim *claim, uint64_t least,
                        uint64_t wanted)
{
    heap_claim_release(claim);
    claim->budget = budget;
    claim->least = least;
    claim->requested = MAX(least, wanted);
    list_append(&budget->waiting, &claim->waiter.task.link);
    grant_waiting(budget);
}

bool heap_claim_grow(struct heap_claim *claim, uint64_t bytes)
{
    if (bytes <= claim->bytes)
        return true;
    if (bytes > heap_budget_largest_claim(claim->budget) ||
        !take(claim->budget, bytes - claim->bytes))
        return false;
    claim->bytes = bytes;
    return true;
}

void heap_claim_keep(struct heap_claim *claim, uint64_t bytes, struct heap_claim *kept)
{
    *kept = (struct heap_claim){.budget = claim->budget, .bytes = MIN(bytes, claim->bytes)};
    claim->bytes -= kept->bytes;
    if (claim->is_working)
        claim->budget->kept += kept->bytes;
}

void heap_claim_release(struct heap_claim *claim)
{
    struct heap_budget *budget = claim->budget;

    if (!budget)
        return;
    budget->peak = MAX(budget->peak, budget->used);
    budget->used -= claim->bytes;
    if (claim->is_working) {
        budget->requested -= claim->requested;
        budget->working--;
        budget->passing -= claim->is_passing;
    } else {
        budget->kept -= claim->bytes;
    }
    claim->budget = NULL;
    claim->bytes = 0;
    claim->is_working = false;
    grant_waiting(budget);
}
