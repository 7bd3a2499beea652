/*
 * The memory of the next segment, made by a worker. mmap() waits for every thread that is faulting
 * pages in, which during a warm is too long for the loop. An arena has at most one spare segment.
 */
#pragma once

#include "daemon/arena/arena.h"

/* True once there is one of at least `size` bytes. Until then, ask again after `arena->changed`. */
bool spare_segment_is_ready(struct arena *arena, uint64_t size);

/* Hands over the one that is ready, or the reason why it could not be made. */
int spare_segment_take(struct arena *arena, uint32_t *id, struct shm *shm, struct error *error);

/* Lets go of one that is ready, and that nobody has taken. */
void spare_segment_discard(struct arena *arena);
