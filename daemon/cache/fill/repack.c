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
    const struct record *record;
    bool is_claimed;
    char
        *copy; /* of the bytes and the table; NULL if there was no memory, and then it is evicted */
    struct fill_waiter waiter;
};

struct repack {
    struct fill_scheduler *scheduler;
    struct cache_segment *segment;
    struct heap_claim claim;
    struct heap_claim copies;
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
    heap_claim_release(&repack->copies);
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

static const struct table *table_of(const struct repack_move *move)
{
    return segment_at(move->repack->segment->storage, move->record->table_offset);
}

static uint64_t table_offset_in_copy(const struct repack_move *move)
{
    return roundup(move->record->version.size, sizeof(uint64_t));
}

static uint64_t heap_for(const struct repack_move *move)
{
    return table_offset_in_copy(move) + table_of(move)->size;
}

static void run_copy(struct task *task)
{
    struct repack *repack = container_of(task, struct repack, copying);

    for (size_t i = 0; i < repack->count; i++) {
        struct repack_move *move = &repack->moves[i];

        move->copy = move->is_claimed ? malloc(heap_for(move)) : NULL;
        if (!move->copy)
            continue;
        memcpy(move->copy, segment_at(repack->segment->storage, move->record->bytes_offset),
               move->record->version.size);
        memcpy(move->copy + table_offset_in_copy(move), table_of(move), table_of(move)->size);
    }
}

static void refill(struct repack *repack, struct repack_move *move)
{
    struct file_access access =
        file_access_make(move->file, repack->segment->owner, move->file->path);

    file_unload(move->file);
    move->waiter.waiter.task.done = on_refilled;
    repack->unfinished++;
    fill_from_memory(repack->scheduler, &access, move->copy,
                     (const struct table *)(move->copy + table_offset_in_copy(move)),
                     &move->waiter);
    file_access_clear(&access);
}

static void on_copied(struct task *task)
{
    struct repack *repack = container_of(task, struct repack, copying);

    /* The refills may wait for room. */
    heap_claim_keep(&repack->claim, repack->claim.bytes, &repack->copies);
    heap_claim_release(&repack->claim);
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

static void choose_moves(struct repack *repack, bool pinned, uint64_t *heap_left)
{
    for (size_t i = 0; i < repack->count; i++) {
        struct repack_move *move = &repack->moves[i];

        if ((move->file->pins > 0) == pinned && heap_for(move) <= *heap_left) {
            move->is_claimed = true;
            *heap_left -= heap_for(move);
        }
    }
}

/* The claim is smaller than the files if memory is short. Then the pinned ones go first. */
static void on_claimed(struct task *task)
{
    struct repack *repack = container_of(task, struct repack, claim.waiter.task);
    uint64_t heap_left = repack->claim.bytes;

    choose_moves(repack, true, &heap_left);
    choose_moves(repack, false, &heap_left);
    pool_submit(repack->scheduler->catalog->arena->pages, &repack->copying, PRIORITY_URGENT);
}

static void claim_heap(struct repack *repack)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < repack->count; i++)
        bytes += heap_for(&repack->moves[i]);
    repack->claim.waiter.task.done = on_claimed;
    heap_claim_request(&repack->scheduler->io->heap, &repack->claim, 0, bytes);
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
            .record = file_record(file),
        };
    queue->running = repack;
    queue->used_at_start = scheduler->catalog->arena->used;
    claim_heap(repack);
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
