#include "daemon/cache/jobs/pin_scan.h"

#include <stdlib.h>

#include "daemon/common/alloc.h"

static void next_pin(struct pin_scan *scan);

static void visit(struct sliced_loop *loop, size_t index)
{
    struct pin_scan *scan = container_of(loop, struct pin_scan, loop);
    struct pin *pin = scan->queue[scan->current];

    scan->was_stopped = scan->visit(scan, pin, pin->files[index]);
    if (scan->was_stopped)
        sliced_loop_break(loop);
}

static void on_visited(struct sliced_loop *loop)
{
    struct pin_scan *scan = container_of(loop, struct pin_scan, loop);

    scan->end_pin(scan, scan->queue[scan->current++], scan->was_stopped);
    next_pin(scan);
}

static void next_pin(struct pin_scan *scan)
{
    if (scan->current == scan->count) {
        free(scan->queue);
        pins_unlock(scan->pins);
        scan->done(scan);
        return;
    }

    struct pin *pin = scan->queue[scan->current];
    scan->was_stopped = false;
    if (scan->begin_pin)
        scan->begin_pin(scan, pin);
    sliced_loop_start(&scan->loop, pin->owner->catalog->inbox, pin->file_count, visit, on_visited);
}

static void on_locked(struct task *task)
{
    struct pin_scan *scan = container_of(task, struct pin_scan, locking);

    list_for_each (pin, &scan->pins->all, struct pin, link) {
        scan->queue = alloc_grow(scan->queue, scan->count, sizeof(struct pin *));
        scan->queue[scan->count++] = pin;
    }
    next_pin(scan);
}

void pin_scan_start(struct pins *pins, struct pin_scan *scan)
{
    scan->pins = pins;
    scan->locking.done = on_locked;
    pins_lock(pins, &scan->locking);
}
