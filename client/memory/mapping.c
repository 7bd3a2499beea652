#include "client/memory/mapping.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "client/memory/report.h"
#include "proto/segment.h"

struct mapping *mapping_new(int fd, const struct wire_segment *segment, uint64_t instance)
{
    struct mapping *mapping = malloc(sizeof *mapping);
    char *base = mapping ? segment_map(fd, segment->size, PROT_READ) : NULL;

    if (!base) {
        free(mapping);
        return NULL;
    }
    *mapping = (struct mapping){.base = base,
                                .size = segment->size,
                                .instance = instance,
                                .id = segment->id,
                                .mark = segment->mark,
                                .used = segment->used,
                                .references = 1};
    report_mapped((int64_t)segment->used);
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
    munmap((void *)mapping->base, mapping->size);
    report_mapped(-(int64_t)mapping->used);
    free(mapping);
}

void mapping_touch(struct mapping *mapping, uint64_t end)
{
    uint64_t used = atomic_load_explicit(&mapping->used, memory_order_relaxed);

    if (end > used && atomic_compare_exchange_strong(&mapping->used, &used, end))
        report_mapped((int64_t)(end - used));
    report_touch(mapping->mark);
}
