/*
 * One segment (proto/segment.h), as the daemon writes it. The loop thread reserves blocks, and
 * workers that hold a reference fill them. A segment's charge is what it adds to `arena->used`: the
 * size of its blocks, rounded up to a page, and the same for a standalone segment's bytes. With
 * PAGING_HUGE, that page is a huge one.
 */
#pragma once

#include <stdbool.h>

#include "daemon/arena/standalone.h"
#include "proto/segment.h"

struct segment {
    struct arena *arena;
    struct shm shm;
    struct standalone *standalone; /* or NULL */
    uint32_t id;
    enum segment_paging paging;
    _Atomic uint64_t end; /* of the last block; workers read it */

    /* Used only by the loop thread. */
    unsigned references;
    uint64_t faulted_end; /* of the last page that reserving a block has faulted in */
    struct task task;
};

/*
 * True if segment_create() may be called now, for up to `size` bytes of blocks, and probably
 * `expected`. If false, call it again after `arena->changed`. A segment uses no memory until its
 * blocks are reserved.
 */
bool segment_prepare(struct arena *arena, uint64_t size, uint64_t expected);
int segment_create(struct arena *arena, struct segment **segment, struct error *error);

/*
 * Takes ownership of the fd of a segment that an earlier daemon left. Fails with -EPROTO if its
 * format is newer than ours.
 */
int segment_adopt(struct arena *arena, uint32_t id, int fd, struct segment **segment,
                  struct error *error);

/*
 * The same, for the bytes of a standalone segment. If `segment` is NULL, because its blocks were
 * lost, the bytes are freed.
 */
void segment_adopt_bytes(struct arena *arena, struct segment *segment, int fd);

/* Retires the segment (arena.h), and drops the reference that it was created with. */
void segment_retire(struct segment *segment);

struct segment *segment_ref(struct segment *segment);
void segment_unref(struct segment *segment);

static inline void *segment_at(const struct segment *segment, uint64_t offset)
{
    if (offset >= SEGMENT_STANDALONE_OFFSET)
        return (char *)segment->standalone->shm.base + (offset - SEGMENT_STANDALONE_OFFSET);
    return (char *)segment->shm.base + offset;
}

uint64_t segment_charge(const struct segment *segment);

/* The bytes that can be appended without raising the charge. */
uint64_t segment_rest_of_page(const struct segment *segment);

/* Whether the next daemon gets it, if the store keeps anything. */
static inline bool segment_is_stored(const struct segment *segment)
{
    return !segment->standalone || segment->standalone->is_stored;
}

/* The most bytes that a record, or a table, adds to a segment. */
uint64_t segment_record_bound(const char *path, uint64_t file_size);
uint64_t segment_table_bound(uint64_t table_size);

/*
 * The most by which a charge can exceed those bounds: the segment's header, and the rest of its
 * last page. In a small arena that is never a huge page.
 */
uint64_t segment_overhead(const struct arena *arena, uint64_t capacity);

/* What a new record says about its file. */
struct record_contents {
    const char *path;
    const struct file_version *version;
    const struct file_attributes *attributes;
    int64_t fetched_ns;
    bool is_standalone; /* makes the segment standalone, so it must be empty */
};

/* Each returns the offset of the record or table, or 0 if there is no space or no memory. */
uint64_t segment_reserve_record(struct segment *segment, const struct record_contents *contents);
uint64_t segment_reserve_table(struct segment *segment, uint64_t table_size);

/*
 * True if a record's bytes, or a table, are so small that their pages were allocated when they were
 * reserved. They then need no segment_populate().
 */
bool segment_is_prefaulted(uint64_t offset, uint64_t length);

/*
 * Call it on a worker. Allocates the pages of a reserved range, as huge pages where it can. Returns
 * 0 or -ENOSPC.
 */
int segment_populate(struct segment *segment, uint64_t offset, uint64_t length);

/* Call it when nothing more will be written. It frees the daemon's page tables for the segment. */
void segment_finish_writing(struct segment *segment);

/* The offset of the next record after the one at `offset` (0 to start), or 0. */
uint64_t segment_next_record(const struct segment *segment, uint64_t offset);

/* Whether an inherited record was committed, and lies within its segment. */
bool segment_record_is_valid(const struct segment *segment, uint64_t offset);
