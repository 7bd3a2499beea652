/*
 * Repacking frees a shelf's dead records by moving the live ones to another. They travel through
 * the heap, one shelf at a time, because a full cache has no room until the old shelf has gone.
 */
#pragma once

#include "daemon/cache/shelf.h"
#include "daemon/cache/waiter.h"

/* Queues the shelf. It costs nothing if the rest of the shelf dies first. */
void repack_request(struct shelf *shelf);

/* Starts the next repack, if none is running. */
void repack_next(struct cache *cache);

/* Wakes the waiter when the next repack has ended, or at once if none can start. */
void repack_wait(struct cache *cache, struct waiter *waiter);

/* Whether one is running or can start. */
bool repack_is_pending(const struct cache *cache);
