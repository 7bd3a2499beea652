/*
 * Which fill goes next. Fills wait in two queues, one for those that a client is blocked on and one
 * for the rest. A queue admits from its front, while there is room and it has not too much in
 * flight, so a large warm cannot crowd out a miss.
 */
#pragma once

#include "daemon/cache/fill/fill.h"

/* Makes the fill wait for its turn, wherever it was. */
void scheduler_enqueue(struct fill *fill);

/* Stops counting an admitted fill against its queue. It may be called again. */
void scheduler_release_slot(struct fill *fill);

/* Moves every fill on, soon. Call it when there may be room, or the rate_limit may allow more. */
void scheduler_wake(struct cache *cache);
