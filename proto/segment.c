#include "proto/segment.h"

#include <stddef.h>
#include <sys/mman.h>
#include <sys/param.h>

/*
 * Reserves an address range that is one huge page too long, maps the file at the aligned address in
 * it, and unmaps the two unused ends.
 */
void *segment_map(int fd, uint64_t size, int protection)
{
    size_t length = roundup(size, page_size());
    char *room = mmap(NULL, length + huge_page_size(), PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (room == MAP_FAILED)
        return NULL;

    size_t lead = -(uintptr_t)room % huge_page_size();
    char *base = room + lead;
    if (mmap(base, length, protection, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
        munmap(room, length + huge_page_size());
        return NULL;
    }
    if (lead)
        munmap(room, lead);
    munmap(base + length, huge_page_size() - lead);
    /* Leave it out of core dumps, which would otherwise be huge and contain users' files. */
    madvise(base, length, MADV_DONTDUMP);
    return base;
}

const struct file_attributes *record_attributes(const struct record *record, uint64_t offset)
{
    uint64_t start = record_attributes_offset(record->path);
    uint64_t end = start + sizeof(struct file_attributes);
    const struct file_attributes *attributes = (const void *)((const char *)record + start);

    if (end > record->block.length || offset + end > record->bytes_offset)
        return NULL;
    return attributes->mode ? attributes : NULL;
}
