/* Memory for a batch. In small pages, faulting it in would cost more than filling it. */
#pragma once

#include <stdlib.h>
#include <sys/mman.h>

#include "proto/segment.h"

/* Returns NULL, or what free() takes. It starts on a cache line, and `size` may be 0. */
static inline void *buffer_allocate(size_t size)
{
    size_t huge = size - size % SEGMENT_HUGE_PAGE;
    void *buffer;

    if (posix_memalign(&buffer, huge ? SEGMENT_HUGE_PAGE : SEGMENT_ALIGNMENT, size ? size : 1))
        return NULL;
    if (huge)
        madvise(buffer, huge, MADV_HUGEPAGE);
    return buffer;
}
