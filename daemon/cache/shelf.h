/*
 * A shelf is a segment with its place in the cache: one dataset, and one principal whose fetches it
 * takes. It is open while it takes new files, and settled once the last of them is in. A record
 * whose file has gone is dead, but keeps its memory until the whole shelf is retired or repacked.
 */
#pragma once

#include "daemon/arena/segment.h"
#include "daemon/cache/file.h"

/* The most that a shelf of more than one file holds, but for their tables. */
enum { SHELF_MAX_LIMIT = 256 << 20 };

struct shelf {
    struct map_link by_id;
    struct segment *segment;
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

struct shelf *shelf_find(const struct cache *cache, uint32_t segment_id);

/* A closed shelf round a segment, with one reference. */
struct shelf *shelf_new(struct segment *segment, struct dataset *dataset, struct principal *owner);

/* False while a segment is being made for the file. */
bool shelf_prepare(const struct ticket *ticket);

/*
 * Reserves a record for a file, on its owner's open shelf or a new one. The caller has just found
 * room and prepared. Returns that shelf, or NULL. Each is answered by one shelf_end_fill().
 */
struct shelf *shelf_begin_fill(const struct ticket *ticket, int64_t fetched_ns, uint64_t *offset);
void shelf_end_fill(struct shelf *shelf);

struct shelf *shelf_ref(struct shelf *shelf);
void shelf_unref(struct shelf *shelf);

void shelf_close(struct shelf *shelf);
void shelf_move(struct shelf *shelf, struct dataset *dataset);

/* Notes a dead record. If that was the last reason to keep the shelf, it is retired. */
void shelf_bury(struct shelf *shelf, uint64_t offset, uint64_t bytes);

/* Unloads every file to make room. */
void shelf_evict(struct shelf *shelf);
