#include "daemon/cache/repack.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/pool.h"
#include "daemon/cache/lane.h"
#include "daemon/common/alloc.h"

struct survivor {
    struct repack *repack;
    struct file *file;
    const void *from;
    uint64_t size;
    void *copy; /* NULL if there was no memory, and then the file is evicted */
    struct fill_waiter waiter;
};

struct repack {
    struct cache *cache;
    struct shelf *shelf;
    struct task copying;
    struct list waiters;
    size_t unfinished;
    size_t count;
    struct survivor survivors[];
};

void repack_request(struct shelf *shelf)
{
    if (list_is_empty(&shelf->in_queue))
        list_append(&shelf->owner->cache->repack_queue, &shelf->in_queue);
}

static struct shelf *next_shelf(const struct cache *cache)
{
    list_for_each (shelf, &cache->repack_queue, struct shelf, in_queue)
        if (!shelf->references && !cache->stopping)
            return shelf;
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
    lanes_pump(cache);
}

static void on_refilled(struct task *task)
{
    struct survivor *survivor = container_of(task, struct survivor, waiter.waiter.task);

    survivor->repack->cache->counters.evictions += survivor->waiter.waiter.status < 0;
    finish_one(survivor->repack);
}

static void run_copy(struct task *task)
{
    struct repack *repack = container_of(task, struct repack, copying);

    for (size_t i = 0; i < repack->count; i++) {
        struct survivor *survivor = &repack->survivors[i];

        survivor->copy = malloc(survivor->size + 1);
        if (survivor->copy)
            memcpy(survivor->copy, survivor->from, survivor->size);
    }
}

static void refill(struct repack *repack, struct survivor *survivor)
{
    struct ticket ticket = ticket_make(survivor->file, repack->shelf->owner, survivor->file->path);

    file_unload(survivor->file);
    survivor->waiter.waiter.task.done = on_refilled;
    repack->unfinished++;
    fill_from_memory(&ticket, survivor->copy, &survivor->waiter);
    ticket_clear(&ticket);
}

static void on_copied(struct task *task)
{
    struct repack *repack = container_of(task, struct repack, copying);

    for (size_t i = 0; i < repack->count; i++) {
        struct survivor *survivor = &repack->survivors[i];

        if (survivor->copy && survivor->file->shelf == repack->shelf)
            refill(repack, survivor);
        else
            free(survivor->copy);
        file_unref(survivor->file);
    }
    shelf_evict(repack->shelf);
    shelf_unref(repack->shelf);
    finish_one(repack);
}

void repack_next(struct cache *cache)
{
    struct shelf *shelf = cache->repack || cache->repack_holds ? NULL : next_shelf(cache);

    if (!shelf)
        return;

    struct repack *repack =
        alloc_zeroed(1, sizeof *repack + shelf->record_count * sizeof *repack->survivors);
    repack->cache = cache;
    repack->shelf = shelf_ref(shelf);
    repack->copying = (struct task){.run = run_copy, .done = on_copied};
    repack->unfinished = 1;
    list_init(&repack->waiters);
    shelf_close(shelf);
    list_for_each (file, &shelf->files, struct file, in_shelf)
        repack->survivors[repack->count++] = (struct survivor){
            .repack = repack,
            .file = file_ref(file),
            .from = segment_at(shelf->segment, file_record(file)->bytes_offset),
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
