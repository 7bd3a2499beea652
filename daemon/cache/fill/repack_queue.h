/* The segments that wait to be repacked (repack.h). One that is retired leaves the queue. */
#pragma once

#include "daemon/cache/catalog/cache_segment.h"

struct repack_queue {
    struct list segments;
    struct repack *running; /* or NULL */
    uint64_t used_at_start; /* by the arena, when the running repack began */
    uint64_t limit;         /* on the arena's size, as last measured */
    unsigned pauses;
};

void repack_queue_init(struct repack_queue *queue);

/* Does nothing if the segment is queued already. */
void repack_queue_add(struct repack_queue *queue, struct cache_segment *segment);

/* The first queued segment that nothing is using, and whose files would find room. Or NULL. */
struct cache_segment *repack_queue_next(const struct repack_queue *queue);

/* Whether a repack is running, or a segment is ready for one. */
bool repack_queue_is_busy(const struct repack_queue *queue);

/* No repack starts between these calls. They nest. */
void repack_queue_pause(struct repack_queue *queue);
void repack_queue_resume(struct repack_queue *queue);
