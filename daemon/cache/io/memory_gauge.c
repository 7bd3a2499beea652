#include "daemon/cache/io/memory_gauge.h"

enum {
    MIN_LIMIT = 8 << 20, /* so that headers and rows can always be read */
    WORTH_TRIMMING = 1 << 20,
};

static const double PEAK_SECONDS = 1;

static uint64_t minus(uint64_t a, uint64_t b)
{
    return a - MIN(a, b);
}

/*
 * A full cache leaves only the reserve free, and files must still be read through. So the budget
 * may always use half of what is free.
 */
static uint64_t limit_beside(const struct memory_gauge *gauge, uint64_t arena_bytes)
{
    uint64_t free_bytes = minus(gauge->shared, arena_bytes);
    uint64_t margin = MIN(MAX(gauge->catalog->settings->reserve, free_bytes / 8), free_bytes / 2);

    return MAX(free_bytes - margin, MIN_LIMIT);
}

static void follow_peak(struct memory_gauge *gauge)
{
    struct heap_budget *budget = gauge->budget;
    uint64_t used = budget->used;

    if (clock_now() - gauge->peak_began_at > PEAK_SECONDS) {
        gauge->peak_began_at = clock_now();
        gauge->earlier_peak = budget->peak;
        budget->peak = used;
    }
    gauge->recent = MAX(MAX(budget->peak, gauge->earlier_peak), used);
}

void memory_gauge_measure(struct memory_gauge *gauge, struct host_memory memory,
                          uint64_t unpopulated_bytes)
{
    struct heap_budget *budget = gauge->budget;
    uint64_t arena_bytes = gauge->catalog->arena->used;

    follow_peak(gauge);
    if (!budget->working && gauge->recent == budget->used)
        gauge->bookkeeping = minus(memory.own_heap, gauge->recent);
    /* A claim says little about its pages: they may not be touched yet, or not returned yet. */
    gauge->resident = MIN(minus(memory.own_heap, gauge->bookkeeping), gauge->recent);
    gauge->needs_trim = minus(gauge->resident, budget->used) > WORTH_TRIMMING &&
                        memory.available < gauge->catalog->settings->reserve + gauge->recent;
    gauge->shared = minus(arena_bytes, unpopulated_bytes) + memory.available + gauge->resident;
    heap_budget_set_limit(budget, limit_beside(gauge, arena_bytes));
}

bool memory_gauge_take_for_arena(struct memory_gauge *gauge, uint64_t bytes)
{
    return heap_budget_try_limit(gauge->budget,
                                 limit_beside(gauge, gauge->catalog->arena->used + bytes));
}
