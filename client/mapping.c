#include "client/mapping.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/report.h"
#include "proto/segment.h"

/* Reserves a huge page too many, maps over the aligned part, and gives back both ends. */
static char *map_aligned(int fd, size_t size)
{
    size_t page = (size_t)getpagesize();
    size_t length = (size + page - 1) / page * page;
    char *room = mmap(NULL, length + SEGMENT_HUGE_PAGE, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (room == MAP_FAILED)
        return NULL;

    size_t lead = -(uintptr_t)room % SEGMENT_HUGE_PAGE;
    char *base = room + lead;
    if (mmap(base, length, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
        munmap(room, length + SEGMENT_HUGE_PAGE);
        return NULL;
    }
    if (lead)
        munmap(room, lead);
    munmap(base + length, SEGMENT_HUGE_PAGE - lead);
    madvise(base, length, MADV_DONTDUMP);
    return base;
}

struct mapping *mapping_new(int fd, const struct wire_segment *segment, uint64_t instance)
{
    struct mapping *mapping = malloc(sizeof *mapping);
    char *base = mapping ? map_aligned(fd, segment->size) : NULL;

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

void mapping_release(struct mapping *mapping)
{
    if (!mapping || atomic_fetch_sub_explicit(&mapping->references, 1, memory_order_acq_rel) > 1)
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
