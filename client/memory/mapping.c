#include "client/memory/mapping.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/memory/report.h"
#include "proto/segment.h"

/*
 * The blocks of a standalone segment never grow. Up to this size they are copied, so that each such
 * file takes only one of the process's limited number of mappings.
 */
enum { MAX_COPIED_BLOCKS = 16 << 10 };

/* mmap() in other threads waits for each step. */
enum { PREFAULT_STEP = 4 << 20 };

_Atomic bool mapping_prefault_is_due;

static char *copy_blocks(int fd, uint64_t size)
{
    char *copy = aligned_alloc(SEGMENT_ALIGNMENT, size);

    if (copy && pread(fd, copy, size, 0) == (ssize_t)size)
        return copy;
    free(copy);
    return NULL;
}

static void mapping_free(struct mapping *mapping)
{
    if (mapping->is_copy)
        free((void *)mapping->base);
    else if (mapping->base)
        munmap((void *)mapping->base, mapping->size);
    if (mapping->bytes)
        munmap((void *)mapping->bytes, mapping->bytes_size);
    free(mapping);
}

struct mapping *mapping_new(const struct segment_parts *segment, uint64_t instance)
{
    const struct wire_segment *blocks = &segment->parts[0];
    struct mapping *mapping = malloc(sizeof *mapping);

    if (!mapping)
        return NULL;
    *mapping = (struct mapping){
        .size = blocks->size,
        .is_copy = segment->is_standalone && blocks->size <= MAX_COPIED_BLOCKS,
        .bytes_size = segment->is_standalone ? segment->parts[1].size : 0,
        .instance = instance,
        .id = blocks->id,
        .mark = blocks->mark,
        .used = blocks->used,
        .references = 1,
    };
    mapping->base = mapping->is_copy ? copy_blocks(segment->fds[0], blocks->size)
                                     : segment_map(segment->fds[0], blocks->size, PROT_READ);
    if (mapping->base && segment->is_standalone)
        mapping->bytes = segment_map(segment->fds[1], mapping->bytes_size, PROT_READ);
    if (!mapping->base || (segment->is_standalone && !mapping->bytes)) {
        mapping_free(mapping);
        return NULL;
    }
    mapping->has_small_pages =
        ((const struct segment_header *)mapping->base)->paging == PAGING_SMALL;
    if (mapping->has_small_pages && !mapping->is_copy)
        madvise((void *)mapping->base, mapping->size, MADV_NOHUGEPAGE);
    report_mapped((int64_t)(mapping->used + mapping->bytes_size));
    return mapping;
}

struct mapping *mapping_hold(struct mapping *mapping)
{
    atomic_fetch_add_explicit(&mapping->references, 1, memory_order_relaxed);
    report_viewed(mapping->id, true);
    return mapping;
}

void mapping_report_views(struct mapping *mapping)
{
    /* The release clears the report again if there is no other view. */
    mapping_release(mapping_hold(mapping));
}

void mapping_release(struct mapping *mapping)
{
    if (!mapping)
        return;

    uint32_t id = mapping->id; /* another thread may free the mapping after the next line */
    size_t left = atomic_fetch_sub_explicit(&mapping->references, 1, memory_order_acq_rel) - 1;
    if (left <= 1)
        report_viewed(id, false);
    if (left)
        return;

    uint64_t bytes = mapping->used + mapping->bytes_size;
    mapping_free(mapping);
    report_mapped(-(int64_t)bytes);
}

/* Of the part that holds the files' bytes. */
static uint64_t length_in_use(const struct mapping *mapping)
{
    return mapping->bytes ? mapping->bytes_size : mapping->used;
}

/* One page table covers as much as a huge page. Less than that is not worth a wake-up. */
bool mapping_wants_prefault(const struct mapping *mapping)
{
    uint64_t page_tables = (length_in_use(mapping) - mapping->prefaulted) / huge_page_size();

    return page_tables && mapping->reads >= page_tables;
}

void mapping_prefault(struct mapping *mapping)
{
    const char *start = mapping->bytes ? mapping->bytes : mapping->base;
    uint64_t end = length_in_use(mapping);

    end -= end % page_size();
    for (uint64_t at = mapping->prefaulted; at < end; at += PREFAULT_STEP)
        pages_fault_in(start + at, MIN(end - at, PREFAULT_STEP), PAGE_READ);
    mapping->prefaulted = end;
    mapping->reads = 0;
}

static void count_read(struct mapping *mapping)
{
    atomic_store_explicit(&mapping->reads, mapping->reads + 1, memory_order_relaxed);
    if (mapping_wants_prefault(mapping) && !mapping_prefault_is_due)
        mapping_prefault_is_due = true;
}

void mapping_touch(struct mapping *mapping, uint64_t end)
{
    uint64_t used = atomic_load_explicit(&mapping->used, memory_order_relaxed);

    if (end > used && atomic_compare_exchange_strong(&mapping->used, &used, end))
        report_mapped((int64_t)(end - used));
    report_touch(mapping->mark);
    if (mapping->has_small_pages)
        count_read(mapping);
}
