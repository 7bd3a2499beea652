/*
 * The cache decides which files are kept, for whom, and for how long. It has six layers, and each
 * calls only those listed before it:
 *
 *   catalog/    what is cached, under which names, and who may read it
 *   io/         fetching, parsing and comparing the bytes of files
 *   freshness/  checking the catalog against the sources
 *   fill/       bringing files into RAM, and making room for them
 *   results/    claims on what a decoder makes of a file, and storing it
 *   jobs/       what users ask for: warm, pin, evict, refresh, verify; and the saved state
 *
 * This file connects the parts and gives them their ticks. All of it runs on the loop thread.
 */
#pragma once

#include "daemon/base/heap.h"
#include "daemon/cache/jobs/job.h"
#include "daemon/cache/jobs/pin.h"
#include "daemon/cache/jobs/state.h"
#include "daemon/cache/results/claim.h"

struct cache {
    uint64_t instance; /* differs for each run of the daemon */
    struct event *ticker;
    struct heap heap;
    struct arena arena;

    struct catalog catalog;

    struct io io;

    struct sweeps sweeps;
    struct rechecks rechecks;

    struct rate_limit rate_limit; /* on all background reads of the sources together */
    struct repack_queue repacks;
    struct room room;
    struct spills spills;
    struct fill_scheduler scheduler;

    struct claims claims;
    struct pins pins;
    struct saved_state state;
    struct jobs jobs;
};

/*
 * Takes over what an earlier daemon left. `settings` must outlive the cache. Even after a failure
 * there is a cache, which must be stopped and freed. It sets a default capacity in `settings`.
 */
int cache_new(struct event_base *loop, struct inbox *inbox, struct settings *settings,
              struct cache **cache, struct error *error);

/* Half of the available memory, counting what the cache holds; and at least what it holds. */
uint64_t cache_default_capacity(const struct cache *cache);

/* Call after changing `settings`. */
void cache_reconfigure(struct cache *cache);

/* Whether it has a running job or a pin. */
bool cache_has_work(const struct cache *cache);

/* Saves the state and drops everything. Then run the loop until the cache is quiet, and free it. */
void cache_stop(struct cache *cache);
bool cache_is_quiet(const struct cache *cache);
void cache_free(struct cache *cache);
