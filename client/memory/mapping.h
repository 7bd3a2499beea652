/*
 * A segment, mapped. The mapping table holds one reference for as long as the daemon keeps the
 * segment, and each open file holds another. The last to let go unmaps it, which is what frees its
 * memory.
 */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/wire.h"

struct mapping {
    const char *base;
    uint64_t size;
    uint64_t instance;
    uint32_t id;
    uint32_t mark;
    _Atomic uint64_t used; /* as far as we know: an open segment grows */
    _Atomic size_t references;
    struct mapping *next_retired; /* the mapping table's */
};

/* Returns NULL with errno set. The fd stays the caller's. */
struct mapping *mapping_new(int fd, const struct wire_segment *segment, uint64_t instance);

static inline struct mapping *mapping_hold(struct mapping *mapping)
{
    atomic_fetch_add_explicit(&mapping->references, 1, memory_order_relaxed);
    return mapping;
}

void mapping_release(struct mapping *mapping);

/* Notes that a read was served from it, and that it holds blocks up to `end`. */
void mapping_touch(struct mapping *mapping, uint64_t end);
