/*
 * Which fill goes next. Fills wait in two lanes, one for those that a client is blocked on and one
 * for the rest. A lane admits from its front, while there is room and it has not too much in
 * flight, so a large warm cannot crowd out a miss.
 */
#pragma once

#include "daemon/cache/fill.h"

/* Makes the fill wait for its turn, wherever it was. */
void lane_join(struct fill *fill);

/* Stops counting an admitted fill against its lane. It may be called again. */
void lane_leave(struct fill *fill);

/* Moves every fill on, soon. Call it when there may be room, or the pace may allow more. */
void lanes_pump(struct cache *cache);
