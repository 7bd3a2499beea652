/*
 * A segment of the arena, with what the cache knows about it. It belongs to one dataset, and holds
 * only files that were fetched as one principal, its owner. While it is open, new files are
 * appended to it. A standalone segment is never open: it has one file.
 *
 * When a file is unloaded, its record in the segment is dead. A dead record keeps its memory until
 * the whole segment is retired, which happens once it has no file and no reference.
 */
#pragma once

#include "daemon/arena/segment.h"
#include "daemon/cache/catalog/file_access.h"

struct cache_segment {
    struct map_link by_id;
    struct segment *storage;
    struct principal *owner;
    struct dataset *dataset;
    struct list in_dataset;
    unsigned references; /* from work in flight; a segment that has any is not evicted */

    bool is_open;
    uint64_t limit; /* while open: the offset up to which it takes files */
    /*
     * It takes only files with this `restriction`. A file's is raised when some user may read its
     * neighbours but not it, so that a repack separates it from them (fill/share.h).
     */
    uint8_t restriction;
    unsigned record_count;
    unsigned fills; /* records that are reserved and not yet committed or dead */
    double filled_at;

    struct list files;
    int pinned_count;
    int64_t unpinned_footprint;
    uint64_t *dead; /* the offsets of its dead records, which the saved state lists */
    size_t dead_count;
    uint64_t dead_bytes;
    uint64_t refused_bytes; /* of those, the records whose tables found no room */

    struct list grants;   /* see grant.h */
    struct list in_queue; /* for fill/repack_queue.c */
};

/*
 * The most bytes, not counting tables, and the most records in a segment that has more than one
 * file. Both grow with a very large cache, so that its segments stay few enough to map and to
 * store.
 */
uint64_t cache_segment_max_limit(const struct catalog *catalog);
uint64_t cache_segment_max_records(const struct catalog *catalog);

struct cache_segment *cache_segment_find(const struct catalog *catalog, uint32_t segment_id);

/* Takes `storage`. The result is closed, and has one reference. */
struct cache_segment *cache_segment_new(struct segment *storage, struct dataset *dataset,
                                        struct principal *owner);

/*
 * Whether cache_segment_begin_fill() may be called now. If not, a worker is making a new segment,
 * and the arena reports when it is ready.
 */
bool cache_segment_prepare(const struct file_access *access);

/*
 * Reserves a record for a file, in the principal's open segment or in a new one. The caller must
 * have just made room and prepared. Returns the segment, or NULL. After a success, call
 * cache_segment_end_fill() once.
 */
struct cache_segment *cache_segment_begin_fill(const struct file_access *access, int64_t fetched_ns,
                                               uint64_t *offset);
void cache_segment_end_fill(struct cache_segment *segment);

struct cache_segment *cache_segment_ref(struct cache_segment *segment);
void cache_segment_unref(struct cache_segment *segment);

void cache_segment_close(struct cache_segment *segment);
void cache_segment_move(struct cache_segment *segment, struct dataset *dataset);

/* Whether a client had a view of it, at the last clients_scan(), or has a descriptor of it. */
bool cache_segment_is_viewed(const struct cache_segment *segment);

/*
 * Whether retiring it is expected to free its memory. Views prevent that. But a job that is reading
 * always has some views, and most of them end soon. So the segments of a dataset that is being read
 * are tried one at a time, until one of them stays held.
 */
bool cache_segment_would_be_freed(const struct cache_segment *segment);

/* This may retire and free the segment. */
void cache_segment_mark_dead(struct cache_segment *segment, uint64_t offset, uint64_t bytes);

/* Where a resident file is, in the form that the index holds (proto/index.h). */
static inline uint64_t cache_segment_locate(const struct file *file)
{
    const struct segment *storage = file->segment->storage;

    return location_make(storage->id, file->offset) |
           (storage->standalone ? LOCATION_STANDALONE : 0);
}
