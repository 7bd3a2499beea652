#include "daemon/cache/fill/repack.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/pool.h"
#include "daemon/cache/fill/scheduler.h"
#include "daemon/common/alloc.h"

struct repack_move {
    struct repack *repack;
    struct file *file;
    const void *from;
    uint64_t size;
    void *copy; /* NULL if there was no memory, and then the file is evicted */
    struct fill_waiter waiter;
};

struct repack {
    struct cache *cache;
    struct cache_segment *segment;
    struct task copying;
    struct list waiters;
    size_t unfinished;
    size_t count;
    struct repack_move moves[];
};

void repack_request(struct cache_segment *segment)
{
    if (list_is_empty(&segment->in_queue))
        list_append(&segment->owner->cache->repack_queue, &segment->in_queue);
}

static struct cache_segment *next_shelf(const struct cache *cache)
{
    list_for_each (segment, &cache->repack_queue, struct cache_segment, in_queue)
        if (!segment->references && !cache->stopping)
            return segment;
    return NULL;
}

bool repack_is_pending(const struct cache *cache)
{
    return cache->repack || next_shelf(cache);
}

static void finish_one(struct repack *repack)
{
    struct cache *cache = repack->cache;

    if (--repack->unfinished)
        return;
    waiters_wake(cache->inbox, &repack->waiters, 0);
    free(repack);
    cache->repack = NULL;
    repack_next(cache);
    scheduler_wake(cache);
}

static void on_refilled(struct task *task)
{
    struct repack_move *move = container_of(task, struct repack_move, waiter.waiter.task);

    move->repack->cache->counters.evictions += move->waiter.waiter.status < 0;
    finish_one(move->repack);
}

static void run_copy(struct task *task)
{
    struct repack *repack = container_of(task, struct repack, copying);

    for (size_t i = 0; i < repack->count; i++) {
        struct repack_move *move = &repack->moves[i];

        move->copy = malloc(move->size + 1);
        if (move->copy)
            memcpy(move->copy, move->from, move->size);
    }
}

static void refill(struct repack *repack, struct repack_move *move)
{
    struct file_access access =
        file_access_make(move->file, repack->segment->owner, move->file->path);

    file_unload(move->file);
    move->waiter.waiter.task.done = on_refilled;
    repack->unfinished++;
    fill_from_memory(&access, move->copy, &move->waiter);
    file_access_clear(&access);
}

static void on_copied(struct task *task)
{
    struct repack *repack = container_of(task, struct repack, copying);

    for (size_t i = 0; i < repack->count; i++) {
        struct repack_move *move = &repack->moves[i];

        if (move->copy && move->file->segment == repack->segment)
            refill(repack, move);
        else
            free(move->copy);
        file_unref(move->file);
    }
    cache_segment_evict(repack->segment);
    cache_segment_unref(repack->segment);
    finish_one(repack);
}

void repack_next(struct cache *cache)
{
    struct cache_segment *segment = cache->repack || cache->repack_holds ? NULL : next_shelf(cache);

    if (!segment)
        return;

    struct repack *repack =
        alloc_zeroed(1, sizeof *repack + segment->record_count * sizeof *repack->moves);
    repack->cache = cache;
    repack->segment = cache_segment_ref(segment);
    repack->copying = (struct task){.run = run_copy, .done = on_copied};
    repack->unfinished = 1;
    list_init(&repack->waiters);
    cache_segment_close(segment);
    list_for_each (file, &segment->files, struct file, in_segment)
        repack->moves[repack->count++] = (struct repack_move){
            .repack = repack,
            .file = file_ref(file),
            .from = segment_at(segment->storage, file_record(file)->bytes_offset),
            .size = file_size(file),
        };
    cache->repack = repack;
    pool_submit(cache->arena.pages, &repack->copying, PRIORITY_URGENT);
}

void repack_wait(struct cache *cache, struct waiter *waiter)
{
    repack_next(cache);
    if (cache->repack)
        list_append(&cache->repack->waiters, &waiter->task.link);
    else
        waiter_wake(cache->inbox, waiter, 0);
}
