/*
 * Admission and eviction.
 *
 * A shuffled epoch defeats LRU, so a dataset never evicts itself: it keeps what fits and reads the
 * rest through. Room comes from idle datasets, longest idle first, a segment at a time. The kernel
 * cannot reclaim the arena, so when the host runs short we stop admitting, and then shed.
 */
#pragma once

#include "daemon/cache/catalog/file.h"

/* How much the asker may push aside. A pinned file may push aside anything that is not. */
enum room_claim {
    ROOM_FOR_MISS,
    ROOM_FOR_WARM,
    ROOM_FOR_REPACK,
};

enum room_answer {
    ROOM_NOW,
    ROOM_SOON, /* memory is on its way back: ask again */
    ROOM_NEVER,
};

/* Evicts if that would make room for `bytes` more of this file. */
enum room_answer room_ask(const struct file *file, uint64_t bytes, enum room_claim claim);

/* The most that the arena may use now: the capacity, or less if the host is short. */
uint64_t room_limit(const struct cache *cache);

/* Measures the host, and sheds if the arena is over its limit. */
void room_tick(struct cache *cache);
