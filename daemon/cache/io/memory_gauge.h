/*
 * Divides the host's free memory between the arena and the heap budget (base/heap_budget.h).
 *
 * The budget gets what the arena has not taken, less a margin for other programs. The budget's own
 * pages count as free, because they are soon given back. So a parse never causes an eviction.
 */
#pragma once

#include "daemon/base/heap_budget.h"
#include "daemon/cache/catalog/catalog.h"
#include "daemon/common/host.h"

struct memory_gauge {
    /* Borrowed. */
    const struct catalog *catalog;
    struct heap_budget *budget;

    uint64_t resident; /* heap that was claimed lately, and that the host still counts as used */
    uint64_t recent;   /* the budget's peak in the last second or two; at least `resident` */
    bool needs_trim;   /* memory is short, and some freed heap has not gone back to the kernel */

    /* Private. */
    uint64_t shared;      /* between the arena and the budget */
    uint64_t bookkeeping; /* the rest of the heap, when the budget was last quiet */
    uint64_t earlier_peak;
    double peak_began_at;
};

/* Sets the budget's limit. `unpopulated_bytes` are as in struct io. */
void memory_gauge_measure(struct memory_gauge *gauge, struct host_memory memory,
                          uint64_t unpopulated_bytes);

/* Takes `bytes` for the arena out of the budget's limit. False if claims need them for now. */
bool memory_gauge_take_for_arena(struct memory_gauge *gauge, uint64_t bytes);
