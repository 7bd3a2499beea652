/*
 * A repack frees the dead records of a segment, by moving its live files to another segment. It
 * copies them to the heap, retires the segment, and then fills them from the copies. A full cache
 * has no room for them until the old segment is freed. One repack runs at a time.
 */
#pragma once

#include "daemon/cache/fill/scheduler.h"

/* Starts on the next queued segment, unless a repack is running or the queue is paused. */
void repack_start_next(struct fill_scheduler *scheduler);

/* The same, and wakes the waiter when the running repack ends, or at once if there is none. */
void repack_wait(struct fill_scheduler *scheduler, struct waiter *waiter);
