/*
 * Memory for a batch. It uses huge pages, because faulting in small pages would take longer than
 * copying the data.
 */
#pragma once

#include <stdlib.h>
#include <sys/mman.h>

#include "proto/segment.h"

/*
 * Returns memory that is aligned to a cache line, or NULL. Release it with free(). `size` may be 0.
 */
static inline void *buffer_allocate(size_t size)
{
    size_t huge = size - size % huge_page_size();
    void *buffer;

    if (posix_memalign(&buffer, huge ? huge_page_size() : SEGMENT_ALIGNMENT, size ? size : 1))
        return NULL;
    if (huge)
        madvise(buffer, huge, MADV_HUGEPAGE);
    return buffer;
}
