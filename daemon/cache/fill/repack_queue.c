#include "daemon/cache/fill/repack_queue.h"

void repack_queue_init(struct repack_queue *queue)
{
    *queue = (struct repack_queue){0};
    list_init(&queue->segments);
}

void repack_queue_add(struct repack_queue *queue, struct cache_segment *segment)
{
    if (list_is_empty(&segment->in_queue))
        list_append(&queue->segments, &segment->in_queue);
}

static bool has_room_for_files(const struct repack_queue *queue,
                               const struct cache_segment *segment)
{
    uint64_t used = segment->storage->arena->used;

    return cache_segment_would_be_freed(segment) ||
           used + segment_charge(segment->storage) <= queue->limit + segment->dead_bytes;
}

struct cache_segment *repack_queue_next(const struct repack_queue *queue)
{
    list_for_each (segment, &queue->segments, struct cache_segment, in_queue)
        if (!segment->references && !segment->owner->catalog->stopping &&
            has_room_for_files(queue, segment))
            return segment;
    return NULL;
}

bool repack_queue_is_busy(const struct repack_queue *queue)
{
    return queue->running || repack_queue_next(queue);
}

void repack_queue_pause(struct repack_queue *queue)
{
    queue->pauses++;
}

void repack_queue_resume(struct repack_queue *queue)
{
    queue->pauses--;
}
