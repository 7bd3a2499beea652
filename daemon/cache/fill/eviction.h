/*
 * Which files leave RAM. Memory is freed a segment at a time, from the dataset that has been idle
 * the longest. A segment that views would keep in RAM is passed over.
 *
 * A dataset does not evict its own files to cache others. An epoch reads every file once in random
 * order, so that would add fetches and no hits. It keeps what fits, and the rest is read through.
 */
#pragma once

#include "daemon/cache/fill/room.h"

/* Which datasets may lose files. Pinned files are never taken under a policy. */
struct eviction_policy {
    const struct dataset *requester; /* loses none */
    double idle_seconds;             /* nor does one that was in use more recently than this, */
    uint64_t busy_keeps;             /* unless this is not 0, and its unpinned files take more */
    const struct dataset *gives_way; /* or NULL: it loses files first, even if it is in use */
    bool from_any_dataset;           /* overrides all of those */

    /* A segment that keeps its files is repacked if at least this fraction of it is dead. */
    double min_dead;
};

/* Whether evicting and repacking under this policy could free this much. */
bool eviction_could_free(const struct room *room, struct eviction_policy policy, uint64_t bytes);

/* Evicts from one segment, or queues one for repacking. Returns false if neither can be done now.
 */
bool eviction_free_some(struct room *room, struct eviction_policy policy);

/* Evicts until the arena is within its limit. Pinned files go last, and that is logged. */
void eviction_enforce_limit(struct room *room);
