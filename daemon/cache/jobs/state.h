/*
 * What a restart needs and the segments do not say: whose they are, their datasets, their dead
 * records, and the pins. It is one JSON document, which the segment store holds.
 */
#pragma once

#include "daemon/cache/cache.h"

enum { STATE_FORMAT = 1 };

/* Saves it now, if it has changed. */
void state_save(struct cache *cache);

/* The same, unless that would spend more than a small share of the time on saving. */
void state_save_soon(struct cache *cache);

/* Takes over what an earlier daemon left. Fails, and changes nothing kept, if that is too new. */
int state_recover(struct cache *cache, struct stored_fds *stored, struct error *error);
