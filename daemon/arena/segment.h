/*
 * One segment (proto/segment.h), as the daemon writes it. The loop reserves blocks; workers that
 * hold a reference fill them. A segment is charged for its blocks, to the page.
 */
#pragma once

#include <stdbool.h>

#include "daemon/arena/arena.h"
#include "proto/segment.h"

struct segment {
    struct arena *arena;
    struct shm shm;
    uint32_t id;
    _Atomic uint64_t end; /* of the last block; workers read it */

    /* The loop's. */
    unsigned references;
    uint64_t faulted_end; /* of the last page that reserving a block has faulted in */
    struct task task;
};

/*
 * True if segment_create() may be called now, for `size` bytes of blocks. If not, ask again after
 * `arena->changed`. Address space is all that a segment costs until its blocks are reserved.
 */
bool segment_prepare(struct arena *arena, uint64_t size);
int segment_create(struct arena *arena, struct segment **segment, struct error *error);

/* Takes the fd of a segment that an earlier daemon left. -EPROTO if its format is newer. */
int segment_adopt(struct arena *arena, uint32_t id, int fd, struct segment **segment,
                  struct error *error);

/* Gives up the first reference, and the segment with it. */
void segment_retire(struct segment *segment);

struct segment *segment_ref(struct segment *segment);
void segment_unref(struct segment *segment);

static inline void *segment_at(const struct segment *segment, uint64_t offset)
{
    return (char *)segment->shm.base + offset;
}

uint64_t segment_charge(const struct segment *segment);

/* The most that a block adds to a segment. */
uint64_t segment_record_bound(const char *path, uint64_t file_size);
uint64_t segment_table_bound(uint64_t table_size);

/* What the charge can exceed those bounds by: a segment's header, and the rest of a page. */
uint64_t segment_overhead(void);

/* Each returns the offset of the record or table, or 0 if there is no space or no memory. */
uint64_t segment_reserve_record(struct segment *segment, const char *path,
                                const struct file_version *version, int64_t fetched_ns);
uint64_t segment_reserve_table(struct segment *segment, uint64_t table_size);

/* Whether a record's bytes, or a table, are so few that reserving them gave them their memory. */
bool segment_is_prefaulted(uint64_t offset, uint64_t length);

/* On a worker: gives reserved bytes their memory, in huge pages where it can. 0 or -ENOSPC. */
int segment_populate(struct segment *segment, uint64_t offset, uint64_t length);

/* Nothing more will be written, so the daemon's page tables can go. */
void segment_finish_writing(struct segment *segment);

/* The offset of the next record after the one at `offset` (0 to start), or 0. */
uint64_t segment_next_record(const struct segment *segment, uint64_t offset);

/* Whether an inherited record was committed, and lies within its segment. */
bool segment_record_is_valid(const struct segment *segment, uint64_t offset);
