/* Parses, listings and replies leave the heap full of free pages. This gives them back. */
#pragma once

#include "daemon/base/pool.h"

struct heap {
    struct task trim;
    bool is_trimming;
    double trim_at;
};

/* Before any thread starts. */
void heap_configure(void);

/* Trims, on a worker, soon after the daemon stops being busy and now and then after that. */
void heap_tick(struct heap *heap, struct pool *pool, bool is_busy);
