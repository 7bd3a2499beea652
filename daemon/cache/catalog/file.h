/*
 * A file is one version of one inode at a source, however many names and principals lead to it.
 *
 *   known ──fill──> resident ──unload──> known        either ──drop──> dropped
 *
 * A file that changes is dropped, and its next version is another file. A dropped file has left the
 * catalog for good, and stays allocated only for the accesses that still refer to it.
 */
#pragma once

#include "daemon/cache/catalog/dataset.h"
#include "daemon/cache/catalog/principal.h"

struct file {
    struct map_link by_id;
    struct cache *cache;
    struct source_file at;   /* `source` is NULL from a restart until the first check */
    struct dataset *dataset; /* NULL once dropped */
    struct list in_dataset;
    struct list names;
    unsigned references;
    unsigned pins;
    uint64_t footprint;  /* a bound on its blocks, but for a table that has not been seen yet */
    uint64_t table_size; /* or 0 until then */
    int64_t fetched_ns;

    /* While resident. */
    struct cache_segment *segment;
    struct list in_segment;
    uint64_t offset;
    char *path; /* as in its record */

    /* While not. */
    struct fill *fill;
    struct table *table;    /* from a probe, or NULL */
    bool needs_whole_parse; /* parsing it takes most of its bytes */

    struct spill *spill;
    uint64_t found_by; /* the last warm to find it, so that two names for it count once */
    bool awaits_recheck;
    bool was_evicted; /* dropped on request, so not to be fetched again unasked */
};

struct file *file_find(const struct cache *cache, const struct file_id *id);

/* The catalog holds the first reference, until the file is dropped. */
struct file *file_new(struct dataset *dataset, const struct source_file *at, const char *path);

struct file *file_ref(struct file *file);
void file_unref(struct file *file);

static inline uint64_t file_size(const struct file *file)
{
    return file->at.version.size;
}

static inline bool file_is_dropped(const struct file *file)
{
    return !file->dataset;
}

/* Makes it resident in a committed record, and publishes it. */
void file_load(struct file *file, struct cache_segment *segment, uint64_t offset);
void file_unload(struct file *file);
void file_drop(struct file *file);

/* Drops it, and its disk copy, because the source has something else now. */
void file_outdate(struct file *file);

/* Copies a probe's table, if there is room, so that the next read of the file needs no probe. */
void file_keep_table(struct file *file, const struct table *table);

void file_set_table_size(struct file *file, uint64_t size);
void file_add_pins(struct file *file, int pins);
void file_move(struct file *file, struct dataset *dataset);

/* Of a resident file. */
const struct record *file_record(const struct file *file);

/* A new reference to every file, for a task that goes through them in slices. */
struct file **files_snapshot(const struct cache *cache, size_t *file_count);

/* The right to read a file, as the source granted it. It owns its references and its path. */
struct file_access {
    struct file *file;
    struct principal *as;
    char *path; /* with links resolved */
};

struct file_access file_access_make(struct file *file, struct principal *as, const char *path);
struct file_access file_access_copy(const struct file_access *access);

/* Takes a zeroed access too. */
void file_access_clear(struct file_access *access);
