/*
 * Repacking frees a segment's dead records by moving the live ones to another. They travel through
 * the heap, one segment at a time, because a full cache has no room until the old segment has gone.
 */
#pragma once

#include "daemon/base/waiter.h"
#include "daemon/cache/catalog/cache_segment.h"

/* Queues the segment. It costs nothing if the rest of the segment dies first. */
void repack_request(struct cache_segment *segment);

/* Starts the next repack, if none is running. */
void repack_next(struct cache *cache);

/* Wakes the waiter when the next repack has ended, or at once if none can start. */
void repack_wait(struct cache *cache, struct waiter *waiter);

/* Whether one is running or can start. */
bool repack_is_pending(const struct cache *cache);
