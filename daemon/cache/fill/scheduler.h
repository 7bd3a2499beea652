/*
 * Decides which fill (fill.h) goes next. There are two queues: one for urgent fills, on which a
 * client is blocked, and one for the others. Each admits fills in order, and has its own limit on
 * how many are in flight. So a large warm cannot delay a miss.
 */
#pragma once

#include "daemon/cache/fill/spill.h"

struct fill;

struct fill_queue {
    struct list waiting;
    uint64_t admitted_bytes;
    unsigned admitted_count;
};

struct fill_scheduler {
    /* Borrowed. The owner sets these before scheduler_init(). */
    struct catalog *catalog;
    struct io *io;
    struct room *room;
    struct rechecks *rechecks;
    struct spills *spills;
    struct rate_limit *rate_limit; /* the daemon's */

    struct fill_queue queues[PRIORITY_COUNT];
    struct list fetching; /* fills that have pieces still to request */
    struct list placing;  /* fills whose tables wait for room */
    double blocked_since; /* when the urgent queue began to wait for room, or 0 */
    struct task dispatch;
    bool is_dispatch_posted;
};

void scheduler_init(struct fill_scheduler *scheduler);

/* Soon lets every fill that can go on do so. Call it when there may be more room, or more rate. */
void scheduler_wake(struct fill_scheduler *scheduler);

/* Moves the fill to the queue for its priority. */
void scheduler_enqueue(struct fill *fill);

/* Stops counting an admitted fill against its queue's limit. A second call does nothing. */
void scheduler_release_slot(struct fill *fill);
