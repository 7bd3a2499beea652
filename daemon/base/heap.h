/*
 * Parsing, listings and replies leave many free pages in the heap. This returns them to the kernel.
 */
#pragma once

#include "daemon/base/pool.h"

struct heap {
    struct task trim;
    bool is_trimming;
    double trim_at;
};

/* Call it before any other thread starts. */
void heap_configure(void);

/* Trims the heap on a worker, unless one is doing so. */
void heap_trim(struct heap *heap, struct pool *pool);

/*
 * Trims the heap: soon after the daemon becomes idle, and every few seconds after that.
 */
void heap_tick(struct heap *heap, struct pool *pool, bool is_busy);
