/*
 * A file is one version of one inode at a source, however many names and principals lead to it.
 *
 *   known ──load──> resident ──unload──> known        either ──drop──> dropped
 *
 * A file that changes is dropped, and its next version is another file. A dropped file has left the
 * catalog permanently. It stays allocated until the last reference to it is released.
 */
#pragma once

#include "daemon/arena/standalone.h"
#include "daemon/cache/catalog/dataset.h"
#include "daemon/cache/catalog/principal.h"

struct result;

struct file {
    struct list link;
    struct map_link by_id;
    struct catalog *catalog;
    struct source_file at;   /* after a restart, `source` is NULL until the first check */
    struct dataset *dataset; /* NULL once dropped */
    struct list in_dataset;
    struct list names;
    struct list results;   /* that were decoded from it */
    struct result *result; /* NULL unless it is one (result.h) */
    unsigned references;
    unsigned pins;
    uint64_t footprint;  /* the most RAM that it needs; the table's part is a guess until parsed */
    uint64_t table_size; /* 0 until it has been parsed */
    int64_t fetched_ns;
    uint8_t restriction;   /* see struct cache_segment */
    bool wants_standalone; /* see file_want_standalone() */

    /* While resident. */
    struct cache_segment *segment;
    struct list in_segment;
    uint64_t offset;
    char *path; /* as in its record */
    /* An older daemon refused it. It is unloaded at its first check, and so parsed anew. */
    bool has_outdated_refusal;

    /* While not resident. */
    struct heap_table *table; /* or NULL */
    bool is_filling;          /* it has a record that is not complete yet */
    bool needs_whole_parse;   /* the parser needs most of its bytes, so it cannot be read by rows */
    uint64_t heap_to_parse;   /* the least that its parser needs, if it was ever short of heap */

    /* For the layers above. */
    struct fill *fill;
    struct spill *spill;
    struct probe_attempt *probe;
    uint64_t found_by; /* the last warm to find it, so that two names for it count once */
    bool awaits_recheck;
    uint64_t fingerprint; /* for that recheck, or 0: see freshness/decode_watch.h */
    bool was_outdated;
    bool was_evicted; /* dropped by `evict`, so a running warm must not fetch it again */
};

struct file *file_find(const struct catalog *catalog, const struct file_id *id);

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

/* Drops its results too. */
void file_drop(struct file *file);

/* Unloads a resident file, and counts that as an eviction. */
void file_evict(struct file *file);
void files_evict_segment(struct cache_segment *segment);

/* Drops it, its results and their disk copies, because the source no longer has this version. */
void file_outdate(struct file *file);

/* Makes `result->file` a result of `source`. That file then owns `result`. */
void file_add_result(struct file *source, struct result *result);

void file_set_table_size(struct file *file, uint64_t size);
void file_set_filling(struct file *file, bool is_filling);
void file_add_pins(struct file *file, int pins);
void file_move(struct file *file, struct dataset *dataset);

/*
 * Records that descriptors of it are wanted. If it is large, it gets a standalone segment
 * (proto/segment.h) whenever it is filled.
 */
void file_want_standalone(struct file *file);

/* Whether a fill that began now would give it a standalone segment. */
static inline bool file_gets_standalone(const struct file *file)
{
    return file->wants_standalone && standalone_is_available(file->catalog->arena);
}

/* Those of its record, if it has one, so that a client that maps the record sees the same atime. */
const struct file_attributes *file_source_attributes(const struct file *file);

/* For a resident file. */
const struct record *file_record(const struct file *file);
