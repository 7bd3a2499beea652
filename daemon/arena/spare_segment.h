/*
 * The memory for the next segment, which a worker creates and maps. mmap() waits for every thread
 * that is faulting pages in. During a warm that takes too long for the loop thread. An arena has at
 * most one spare segment.
 */
#pragma once

#include "daemon/arena/arena.h"

struct segment_memory {
    uint32_t id;
    enum segment_paging paging;
    struct shm shm;
};

/*
 * True if there is a spare segment of at least `size` bytes. If not, this starts to make one: call
 * it again after `arena->changed`. Only one that `is_large` may grow by huge pages.
 */
bool spare_segment_is_ready(struct arena *arena, uint64_t size, bool is_large);

/* Gives the ready spare segment to the caller, or returns the error from making it. */
int spare_segment_take(struct arena *arena, struct segment_memory *memory, struct error *error);

/* Frees the spare segment, if there is one and it is ready. */
void spare_segment_discard(struct arena *arena);
