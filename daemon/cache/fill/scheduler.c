#include "daemon/cache/fill/scheduler.h"

#include <errno.h>

#include "daemon/cache/catalog/cache_segment.h"

enum {
    MAX_ADMITTED_BYTES = 128 << 20,
    MAX_ADMITTED_FILES = 512,
};

void scheduler_enqueue(struct fill *fill)
{
    struct cache *cache = fill->access.as->cache;
    struct list *waiting = &cache->queues[fill->priority].waiting;

    fill->state = FILL_WAITING;
    list_remove(&fill->link);
    /* A repack goes to the front, because the others may be waiting for it. */
    list_append(fill->memory ? waiting->next : waiting, &fill->link);
    scheduler_wake(cache);
}

void scheduler_release_slot(struct fill *fill)
{
    if (!fill->queue)
        return;
    fill->queue->bytes -= fill_weight(fill);
    fill->queue->count--;
    fill->queue = NULL;
}

/* Returns false if the fill must wait, and so must those behind it. */
static bool admit(struct cache *cache, struct fill_queue *queue, struct fill *fill)
{
    const struct file *file = fill->access.file;
    enum room_answer answer = room_ask(file, file->footprint, fill->claim);

    /* Tables come second. Near the limit, leave them the room rather than waste their files. */
    if (answer == ROOM_SOON ||
        (answer == ROOM_NOW && cache->table_headroom && !fill->memory &&
         cache->arena.used + cache->table_headroom + file->footprint > room_limit(cache)))
        return false;
    if (fill->priority == PRIORITY_URGENT)
        cache->refused_at = 0;
    if (answer == ROOM_NEVER) {
        fill_refuse(fill);
        return true;
    }
    if (!cache_segment_prepare(&fill->access))
        return false;
    fill->queue = queue;
    queue->bytes += fill_weight(fill);
    queue->count++;
    fill_begin(fill);
    return true;
}

/*
 * The room may be held by a warm that takes hours, or by a source that is down. After a moment,
 * clients read through instead, and their fills wait on in the background.
 */
static bool step_aside(struct cache *cache, struct fill *fill)
{
    if (fill->priority == PRIORITY_BACKGROUND || fill->memory)
        return false;
    if (cache->refused_at == 0)
        cache->refused_at = clock_now();
    if (clock_now() - cache->refused_at < TIMEOUT_SHORT)
        return false;
    fill_wake_clients(fill, -ENOSPC);
    fill->priority = PRIORITY_BACKGROUND;
    scheduler_enqueue(fill);
    return true;
}

static void admit_from(struct cache *cache, struct fill_queue *queue)
{
    /* Each admission asks for another dispatch, so stopping early loses nothing. */
    for (int turn = 0; turn < SLICE / 4; turn++) {
        struct fill *fill = list_first(&queue->waiting, struct fill, link);
        bool is_full = queue->bytes >= MAX_ADMITTED_BYTES || queue->count >= MAX_ADMITTED_FILES;

        if (!fill || (is_full && !fill->memory) ||
            !rate_limit_is_ready(fill_rate_limits(fill).daemon) ||
            !(admit(cache, queue, fill) || step_aside(cache, fill)))
            return;
    }
}

static void dispatch(struct task *task)
{
    struct cache *cache = container_of(task, struct cache, dispatch);

    cache->is_dispatch_posted = false;
    list_for_each (fill, &cache->parsed, struct fill, link)
        fill_place_table(fill);
    list_for_each (fill, &cache->fetching, struct fill, link)
        fill_request_pieces(fill);
    admit_from(cache, &cache->queues[PRIORITY_URGENT]);
    admit_from(cache, &cache->queues[PRIORITY_BACKGROUND]);
}

void scheduler_wake(struct cache *cache)
{
    if (cache->is_dispatch_posted)
        return;
    cache->is_dispatch_posted = true;
    cache->dispatch.done = dispatch;
    inbox_post(cache->inbox, &cache->dispatch);
}
