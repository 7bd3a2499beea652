#include "daemon/cache/fill/repack.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/pool.h"
#include "daemon/cache/catalog/client.h"
#include "daemon/cache/fill/fill.h"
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
    struct fill_scheduler *scheduler;
    struct cache_segment *segment;
    struct task copying;
    struct list waiters;
    size_t unfinished;
    size_t count;
    struct repack_move moves[];
};

static void finish_one(struct repack *repack)
{
    struct fill_scheduler *scheduler = repack->scheduler;

    if (--repack->unfinished)
        return;
    waiters_wake(scheduler->catalog->inbox, &repack->waiters, 0);
    free(repack);
    scheduler->room->repacks->running = NULL;
    repack_start_next(scheduler);
    scheduler_wake(scheduler);
}

static void on_refilled(struct task *task)
{
    struct repack_move *move = container_of(task, struct repack_move, waiter.waiter.task);

    move->repack->scheduler->catalog->counters.evictions += move->waiter.waiter.status < 0;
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
    fill_from_memory(repack->scheduler, &access, move->copy, &move->waiter);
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
    files_evict_segment(repack->segment);
    cache_segment_unref(repack->segment);
    finish_one(repack);
}

void repack_start_next(struct fill_scheduler *scheduler)
{
    struct repack_queue *queue = scheduler->room->repacks;

    if (queue->running || queue->pauses || list_is_empty(&queue->segments))
        return;
    clients_scan(scheduler->catalog, CLIENT_REPORT_MAX_AGE);

    struct cache_segment *segment = repack_queue_next(queue);
    if (!segment)
        return;

    struct repack *repack =
        alloc_zeroed(1, sizeof *repack + segment->record_count * sizeof *repack->moves);
    repack->scheduler = scheduler;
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
    queue->running = repack;
    queue->used_at_start = scheduler->catalog->arena->used;
    pool_submit(scheduler->catalog->arena->pages, &repack->copying, PRIORITY_URGENT);
}

void repack_wait(struct fill_scheduler *scheduler, struct waiter *waiter)
{
    const struct repack_queue *queue = scheduler->room->repacks;

    repack_start_next(scheduler);
    if (queue->running)
        list_append(&queue->running->waiters, &waiter->task.link);
    else
        waiter_wake(scheduler->catalog->inbox, waiter, 0);
}
