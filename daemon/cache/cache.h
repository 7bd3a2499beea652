/*
 * The cache decides what is kept, for whom, and for how long. All of it runs on the loop thread.
 *
 *   principal ── folder ── name ──> file ──> segment ──> segment
 *   who asks     what the  a path   one      the cache's view
 *                sweep     as they  version  of a segment
 *                checks    spell it
 *
 * A dataset groups files and segments, and is what eviction takes turns between. Whatever is in
 * flight holds a access (file.h), so any of these can be dropped at any time.
 */
#pragma once

#include "daemon/arena/arena.h"
#include "daemon/base/heap.h"
#include "daemon/base/map.h"
#include "daemon/cache/io/rate_limit.h"
#include "daemon/common/settings.h"
#include "proto/index.h"

/* Bucket i counts reads from a source that took at most LATENCY_BASE * 2^i; the last, the rest. */
enum { LATENCY_BUCKETS = 16 };
#define LATENCY_BASE 0.00025

struct counters {
    uint64_t hits;
    uint64_t misses;
    uint64_t evictions;
    uint64_t changes; /* files found to have changed at their source */
    uint64_t latency[LATENCY_BUCKETS + 1];
    double latency_sum;
};

/* Files, summed over a dataset or over the cache. A footprint is the RAM that a file needs. */
struct file_totals {
    int64_t files;
    int64_t bytes;
    int64_t resident_files;
    int64_t resident_bytes;
    int64_t pinned_files;
    int64_t pinned_resident_files;
    int64_t pinned_bytes; /* that are resident */
    int64_t pinned_footprint;
    int64_t evictable_footprint; /* of files that are resident and not pinned */
};

/* Each group of fields belongs to the file that it names. */
struct cache {
    struct inbox *inbox;
    struct sources *sources;
    struct disk *disk;
    struct pool *parsers;
    struct arena arena;
    struct heap heap;
    struct event *ticker;
    const struct settings *settings;
    struct counters counters;
    double started_at;
    uint64_t instance;
    bool stopping;

    /* principal.c, client.c */
    struct list principals;
    struct list clients;
    double mark_used_at[REPORT_MARKS];
    double clients_scanned_at;

    /* file.c, name.c, dataset.c, segment.c */
    struct map files;
    struct map names;
    struct map folders;
    struct map segments;
    struct list datasets;
    uint32_t last_dataset_id;
    struct file_totals totals;
    uint64_t kept_table_bytes;

    /* room.c */
    uint64_t available; /* on the host, at the last tick */
    uint64_t ceiling;   /* what the arena could grow to and leave the reserve alone */
    bool shedding;

    /* queue.c, fill.c, transfer.c */
    struct fill_queue {
        struct list waiting;
        uint64_t bytes;
        unsigned count;
    } queues[PRIORITY_COUNT];
    struct list fetching;       /* fills that have pieces still to ask for */
    struct list parsed;         /* fills whose tables wait for room */
    uint64_t table_headroom;    /* a guess at the tables of the fills in flight */
    uint64_t unpopulated_bytes; /* reserved, and so used, but not yet taken from the host */
    double refused_at;          /* since when the urgent queue has been waiting for room, or 0 */
    struct rate_limit rate_limit;
    struct task dispatch;
    bool is_dispatch_posted;

    /* claim.c */
    uint64_t buffer_bytes;
    struct list buffer_claims;

    /* spill.c */
    struct list spill_queue;
    struct list paused_spills;
    unsigned spill_count;

    /* repack.c */
    struct list repack_queue;
    struct repack *repack;
    unsigned repack_holds; /* evictions under way, whose moves may not survive */

    /* sweep.c */
    struct list sweep_queue;
    size_t sweep_count;
    double refreshed_at;

    /* recheck.c */
    struct list rechecks;
    struct list recheck_waiters;
    unsigned rechecks_in_flight;

    /* job.c, pin.c */
    struct list jobs;
    uint64_t last_job_id;
    struct list pins;
    uint64_t last_pin_id;
    bool pins_need_check; /* some pinned file may need fetching again */
    double pins_checked_at;

    /* state.c */
    bool state_changed;
    double state_next_save;
};

/*
 * Takes over whatever an earlier daemon left. `settings` outlives the cache. There is a cache to
 * stop and free even after a failure.
 */
int cache_new(struct event_base *loop, struct inbox *inbox, const struct settings *settings,
              struct cache **cache, struct error *error);

/* Call after changing `settings`. */
void cache_reconfigure(struct cache *cache);

/* Saves the state and lets go of everything. Run the loop until it is quiet, and then free it. */
void cache_stop(struct cache *cache);
bool cache_is_quiet(const struct cache *cache);
void cache_free(struct cache *cache);

/* Seconds for which a request waits on a silent source: with a cached answer in hand, and without.
 */
#define TIMEOUT_SHORT 2.0
#define TIMEOUT_LONG 30.0

/* How many files one slice of a long task handles before the loop looks at its sockets. */
enum { SLICE = 256 };
