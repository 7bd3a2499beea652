/*
 * Which files leave RAM. Memory is freed a segment at a time, from the dataset that has been idle
 * the longest.
 *
 * A dataset does not evict its own files to cache others. An epoch reads every file once in random
 * order, so that would add fetches and no hits. It keeps what fits, and the rest is read through.
 */
#pragma once

#include "daemon/cache/fill/room.h"

/* Which datasets may lose files. Pinned files are never taken under a policy. */
struct eviction_policy {
    const struct dataset *requester; /* loses none */
    double idle_seconds;             /* nor does one that was in use more recently than this */
    bool from_any_dataset;           /* overrides both */
};

/* The most that evicting under this policy could free. */
uint64_t eviction_possible_bytes(const struct room *room, struct eviction_policy policy);

/* Evicts from one segment, and may queue it for repacking. Returns false if none can go now. */
bool eviction_evict_one(struct room *room, struct eviction_policy policy);

/* Evicts until the arena is within its limit. Pinned files go last, and that is logged. */
void eviction_enforce_limit(struct room *room);
