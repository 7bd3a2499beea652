#include "daemon/base/heap.h"

#include <malloc.h>

#include "proto/clock.h"

static const double AFTER_WORK_SECONDS = 0.5;
static const double WHILE_IDLE_SECONDS = 5;

/*
 * Many reads and replies allocate a buffer of a few MiB. These thresholds keep such buffers on the
 * heap, so that they do not cost new page faults each time.
 *
 * There is only one malloc arena, because glibc can trim only its first arena in full. The heap
 * grows in large steps, because brk() waits for threads that are faulting pages in, and holds the
 * heap's lock while it waits.
 */
void heap_configure(void)
{
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
    mallopt(M_TOP_PAD, 32 << 20);
    mallopt(M_ARENA_MAX, 1);
}

static void run_trim(struct task *task)
{
    malloc_trim(0);
}

static void on_trimmed(struct task *task)
{
    container_of(task, struct heap, trim)->is_trimming = false;
}

void heap_trim(struct heap *heap, struct pool *pool)
{
    if (heap->is_trimming)
        return;
    heap->is_trimming = true;
    heap->trim = (struct task){.run = run_trim, .done = on_trimmed};
    pool_submit(pool, &heap->trim, PRIORITY_URGENT);
}

void heap_tick(struct heap *heap, struct pool *pool, bool is_busy)
{
    double now = clock_now();

    if (is_busy)
        heap->trim_at = now + AFTER_WORK_SECONDS;
    if (now < heap->trim_at)
        return;
    heap->trim_at = now + WHILE_IDLE_SECONDS;
    heap_trim(heap, pool);
}
