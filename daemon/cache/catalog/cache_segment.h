/*
 * A segment is a segment with its place in the cache: one dataset, and one principal whose fetches
 * it takes. It is open while it takes new files, and settled once the last of them is in. A record
 * whose file has gone is dead, but keeps its memory until the whole segment is retired or repacked.
 */
#pragma once

#include "daemon/arena/segment.h"
#include "daemon/cache/catalog/file.h"

/* The most that a segment of more than one file holds, but for their tables. */
enum { CACHE_SEGMENT_MAX_LIMIT = 256 << 20 };

struct cache_segment {
    struct map_link by_id;
    struct segment *storage;
    struct principal *owner;
    struct dataset *dataset;
    struct list in_dataset;
    unsigned references; /* it lasts, and keeps its dead, until these and its files are gone */

    bool is_open;
    uint64_t limit; /* while open: it takes files up to here */
    unsigned record_count;
    unsigned fills; /* records that are reserved and not yet committed or dead */
    double filled_at;

    struct list files;
    int pinned_count;
    uint64_t *dead; /* offsets, so that a restart does not bring them back */
    size_t dead_count;
    uint64_t dead_bytes;

    struct list grants;   /* share.c */
    struct list in_queue; /* repack.c */
};

struct cache_segment *cache_segment_find(const struct cache *cache, uint32_t segment_id);

/* A closed segment round a segment, with one reference. */
struct cache_segment *cache_segment_new(struct segment *storage, struct dataset *dataset,
                                        struct principal *owner);

/* False while a segment is being made for the file. */
bool cache_segment_prepare(const struct file_access *access);

/*
 * Reserves a record for a file, on its owner's open segment or a new one. The caller has just found
 * room and prepared. Returns that segment, or NULL. Each is answered by one
 * cache_segment_end_fill().
 */
struct cache_segment *cache_segment_begin_fill(const struct file_access *access, int64_t fetched_ns,
                                               uint64_t *offset);
void cache_segment_end_fill(struct cache_segment *segment);

struct cache_segment *cache_segment_ref(struct cache_segment *segment);
void cache_segment_unref(struct cache_segment *segment);

void cache_segment_close(struct cache_segment *segment);
void cache_segment_move(struct cache_segment *segment, struct dataset *dataset);

/* Notes a dead record. If that was the last reason to keep the segment, it is retired. */
void cache_segment_mark_dead(struct cache_segment *segment, uint64_t offset, uint64_t bytes);

/* Unloads every file to make room. */
void cache_segment_evict(struct cache_segment *segment);
