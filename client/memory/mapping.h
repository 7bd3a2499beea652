/*
 * One mapped segment. The mapping table holds a reference until the daemon retires the segment, and
 * each open file holds another. Releasing the last reference unmaps it. The memory of a retired
 * segment is freed when no process maps it.
 *
 * So any reference but the table's is a view, and the daemon is told whether there is one. If two
 * threads race, the report may miss a view. It never keeps one that has ended.
 *
 * Without huge pages, most first reads of a place in a segment take page faults. So a background
 * thread faults in the whole segment, once it has had one read for each page table that it needs.
 * By then the reads have made most of those tables anyway. A process that reads little, such as one
 * of many short-lived workers, is spared their memory.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/wire.h"

struct mapping {
    const char *base;
    uint64_t size;
    bool is_copy;      /* `base` is on the heap */
    const char *bytes; /* the second file of a standalone segment, or NULL */
    uint64_t bytes_size;
    uint64_t instance;
    uint32_t id;
    uint32_t mark;
    _Atomic uint64_t used; /* the highest offset seen in use; an open segment grows */
    _Atomic size_t references;
    bool has_small_pages;
    _Atomic uint64_t prefaulted;  /* the offset up to which that has been done */
    _Atomic uint64_t reads;       /* since then; a race may lose some */
    struct mapping *next_retired; /* used only by the mapping table */
};

/* One segment of a WIRE_SEGMENTS reply. It has two parts if it is standalone, and otherwise one. */
struct segment_parts {
    const struct wire_segment *parts;
    const int *fds;
    bool is_standalone;
};

/* Returns NULL with errno set on failure. The caller still owns the fds. */
struct mapping *mapping_new(const struct segment_parts *segment, uint64_t instance);

struct mapping *mapping_hold(struct mapping *mapping);
void mapping_release(struct mapping *mapping);

/* Tells a new report page whether the segment has views. The caller is the mapping table. */
void mapping_report_views(struct mapping *mapping);

/* Records that a read used this segment, and that the segment has data up to offset `end`. */
void mapping_touch(struct mapping *mapping, uint64_t end);

/* Set by mapping_touch() when some mapping wants prefaulting. */
extern _Atomic bool mapping_prefault_is_due;

bool mapping_wants_prefault(const struct mapping *mapping);
void mapping_prefault(struct mapping *mapping);
