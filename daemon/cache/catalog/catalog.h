/*
 * The catalog records what is cached, under which names, and who may read it.
 *
 *   principal ──> folder ──────> name ───────> file ───────> cache_segment
 *   who asks      a directory    a path, as    one version   the shared memory
 *                 of names       they spell it of an inode   that holds it
 *
 * A dataset groups files and segments. The catalog starts no work of its own: it reports a few
 * events, and the layers above act on them. Work in flight holds a `struct file_access`, so any
 * file or name may be dropped at any time.
 */
#pragma once

#include <sys/param.h>

#include "daemon/arena/arena.h"
#include "daemon/base/map.h"
#include "daemon/cache/catalog/heap_table.h"
#include "daemon/common/settings.h"
#include "proto/clock.h"
#include "proto/index.h"

/* Seconds for which a request waits for a source that does not answer. */
#define TIMEOUT_SHORT 2.0 /* if it can go on without the source */
#define TIMEOUT_LONG 30.0 /* if it cannot */

struct cache_segment;
struct catalog;
struct file;
struct folder;

/* Each is called in the middle of a change to the catalog. */
struct catalog_events {
    void (*file_dropped)(struct file *file);
    void (*pinned_file_unloaded)(struct file *file);
    void (*name_trusted)(struct folder *folder, double checked_at);
    void (*result_added)(struct file *file);
    void (*segment_half_dead)(struct cache_segment *segment);
};

/* Sums over the files of a dataset, or over all. A footprint is the RAM that a file needs. */
struct file_totals {
    int64_t files;
    int64_t bytes;
    int64_t decoded_files; /* that have a result */
    int64_t resident_files;
    int64_t resident_bytes;
    int64_t pinned_files;
    int64_t pinned_resident_files;
    int64_t pinned_bytes; /* of the pinned files that are resident */
    int64_t pinned_footprint;
    int64_t unpinned_footprint; /* of the other files that are resident or being fetched into RAM */
};

struct catalog_counters {
    uint64_t hits;
    uint64_t misses;
    uint64_t evictions;
    uint64_t changes; /* files found to have changed at their source */
};

struct catalog {
    /* Borrowed. The owner sets these before catalog_init(). */
    const struct settings *settings;
    const struct catalog_events *events;
    struct inbox *inbox;
    struct arena *arena;
    struct sources *sources;
    struct disk *disk; /* or NULL */

    struct list principals;
    struct list clients;
    struct list datasets;
    struct list
        allocated_files; /* oldest first; includes dropped files that are still referred to */
    struct map folders;
    struct map names;
    struct map files;
    struct map segments;

    struct file_totals totals;
    struct catalog_counters counters;
    struct heap_tables tables;
    uint64_t dead_bytes; /* in all segments */
    uint32_t last_dataset_id;
    uint64_t revision; /* grows with each change that the saved state must record */

    double mark_used_at[REPORT_MARKS]; /* see `mark` in struct dataset */
    uint8_t viewed[REPORT_VIEW_SLOTS]; /* the clients' reports together, at the last scan */
    double clients_scanned_at;
    double started_at;
    double refreshed_at;
    bool stopping;
};

void catalog_init(struct catalog *catalog);

/* From now on, an answer that the source was asked for before this moment confirms nothing. */
void catalog_begin_refresh(struct catalog *catalog);

/* Drops a slice of the files of a dataset that has nothing in RAM, and has long been unused. */
void catalog_forget_idle(struct catalog *catalog);

void catalog_drop_files(struct catalog *catalog);

/* Drops every file, and accepts no new one. */
void catalog_stop(struct catalog *catalog);
