#include "daemon/cache/fill/fill.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/pool.h"
#include "daemon/cache/catalog/cache_segment.h"
#include "daemon/cache/fill/scheduler.h"
#include "daemon/cache/fill/spill.h"
#include "daemon/cache/freshness/recheck.h"
#include "daemon/common/alloc.h"
#include "daemon/disk/disk.h"

static struct cache *cache_of(const struct fill *fill)
{
    return fill->access.as->cache;
}

static uint64_t size_of(const struct fill *fill)
{
    return file_size(fill->access.file);
}

uint64_t fill_weight(const struct fill *fill)
{
    return MIN(size_of(fill) + segment_overhead(), TRANSFER_WINDOW);
}

struct fill_waiter *fill_waiters_fastest(const struct list *waiters)
{
    struct fill_waiter *fastest = NULL;

    list_for_each (waiter, waiters, struct fill_waiter, waiter.task.link) {
        if (waiter->is_abandoned)
            continue;
        if (!rate_limit_is_limited(waiter->rate_limit))
            return waiter;
        if (!fastest || waiter->rate_limit->rate > fastest->rate_limit->rate)
            fastest = waiter;
    }
    return fastest;
}

static bool is_wanted(const struct fill *fill)
{
    return fill->continues_without_waiters || fill_waiters_fastest(&fill->waiters);
}

static void requeue(struct list *list, struct fill *fill)
{
    list_remove(&fill->link);
    list_append(list, &fill->link);
    scheduler_wake(cache_of(fill));
}

/* Gives back all that admission took. The record is dead unless its file was loaded. */
static void leave_segment(struct fill *fill)
{
    scheduler_release_slot(fill);
    if (!fill->segment)
        return;
    if (fill->access.file->segment != fill->segment)
        cache_segment_mark_dead(fill->segment, fill->offset, fill->record->block.length);
    cache_segment_end_fill(fill->segment);
    fill->segment = NULL;
    cache_of(fill)->table_headroom -= fill_weight(fill);
    transfer_end(&fill->transfer);
    free(fill->parse.result.table);
    fill->parse.result.table = NULL;
}

static void finish(struct fill *fill, int status)
{
    struct cache *cache = cache_of(fill);

    leave_segment(fill);
    /* Someone came to want it while its last pieces were on their way back. */
    if (status == -ECANCELED && is_wanted(fill) && !file_is_dropped(fill->access.file)) {
        fill->status = 0;
        scheduler_enqueue(fill);
        return;
    }
    list_remove(&fill->link);
    fill->access.file->fill = NULL;
    if (status == 0 && !fill->memory)
        recheck_if_recent(&fill->access, fill->access.file->fetched_ns);
    if (status == 0 || (status == -ENOSPC && fill->continues_without_waiters))
        spill_request(&fill->access, NULL);
    waiters_wake(cache->inbox, &fill->waiters, status);
    file_access_clear(&fill->access);
    free(fill->memory);
    free(fill);
    scheduler_wake(cache);
}

/* Ends the fill now if nothing of it is away, and otherwise once that is back. */
static void fail(struct fill *fill, int status)
{
    if (!fill->status)
        fill->status = status;
    list_remove(&fill->link);
    if (fill->segment)
        transfer_abandon(&fill->transfer);
    if (fill->state != FILL_WORKING && !fill->transfer.in_flight)
        finish(fill, fill->status);
}

void fill_refuse(struct fill *fill)
{
    finish(fill, -ENOSPC);
}

static void run_commit(struct task *task)
{
    struct fill *fill = container_of(task, struct fill, commit);
    struct segment *storage = fill->segment->storage;
    const struct table *table = fill->parse.result.table;

    if (!segment_is_prefaulted(fill->table_offset, table->size) &&
        segment_populate(storage, fill->table_offset, table->size) < 0)
        return;
    memcpy(segment_at(storage, fill->table_offset), table, table->size);
    fill->record->table_offset = fill->table_offset;
    atomic_store_explicit(&fill->record->block.committed, 1, memory_order_release);
}

static void on_committed(struct task *task)
{
    struct fill *fill = container_of(task, struct fill, commit);

    if (!fill->status && !fill->record->block.committed)
        fill->status = -ENOSPC;
    if (!fill->status)
        file_load(fill->access.file, fill->segment, fill->offset);
    finish(fill, fill->status);
}

void fill_place_table(struct fill *fill)
{
    struct cache *cache = cache_of(fill);
    struct segment *storage = fill->segment->storage;
    uint64_t size = fill->parse.result.table->size;
    uint64_t bound = segment_table_bound(size);

    if (storage->end + bound > storage->shm.size) {
        /* It expands beyond its segment. Now that we know by how much, the next one will do. */
        cache_segment_close(fill->segment);
        leave_segment(fill);
        scheduler_enqueue(fill);
        return;
    }

    /* The fills that wait here must not wait for each other. */
    uint64_t table_headroom = cache->table_headroom;
    cache->table_headroom = 0;
    bool fits_in_page = storage->end + bound <= segment_charge(storage);
    enum room_answer answer =
        fits_in_page ? ROOM_NOW : room_ask(fill->access.file, bound, fill->claim);
    cache->table_headroom = table_headroom;
    if (answer == ROOM_SOON)
        return;

    fill->table_offset = answer == ROOM_NOW ? segment_reserve_table(storage, size) : 0;
    if (!fill->table_offset) {
        finish(fill, -ENOSPC);
        return;
    }
    list_remove(&fill->link);
    fill->state = FILL_WORKING;
    fill->commit.run = run_commit;
    fill->commit.done = on_committed;
    if (segment_is_prefaulted(fill->table_offset, size)) {
        run_commit(&fill->commit);
        inbox_post(cache->inbox, &fill->commit);
    } else {
        pool_submit(cache->arena.pages, &fill->commit, PRIORITY_URGENT);
    }
}

static void on_parsed(struct parse *parse)
{
    struct fill *fill = container_of(parse, struct fill, parse);

    if (fill->status || parse->status) {
        finish(fill, fill->status ? fill->status : parse->status);
        return;
    }
    file_set_table_size(fill->access.file, parse->result.table->size);
    fill->state = FILL_PARSED;
    requeue(&cache_of(fill)->parsed, fill);
}

static void begin_parse(struct fill *fill)
{
    list_remove(&fill->link);
    fill->state = FILL_WORKING;
    fill->parse.done = on_parsed;
    fill->parse.priority = fill->priority;
    parse_whole(cache_of(fill), &fill->parse,
                segment_at(fill->segment->storage, fill->record->bytes_offset), size_of(fill));
}

void fill_wake_clients(struct fill *fill, int status)
{
    list_for_each (waiter, &fill->waiters, struct fill_waiter, waiter.task.link) {
        if (waiter->priority == PRIORITY_URGENT) {
            list_remove(&waiter->waiter.task.link);
            waiter_wake(cache_of(fill)->inbox, &waiter->waiter, status);
        }
    }
}

/* Clients keep their own deadlines, and tell their users what they are waiting for. */
static void stall(struct fill *fill)
{
    fill_wake_clients(fill, -EHOSTDOWN);
    /* A fill whose source is down must not hold up the others. */
    scheduler_release_slot(fill);
    requeue(&cache_of(fill)->fetching, fill);
}

static void on_piece(struct transfer *transfer, uint64_t length, int status)
{
    struct fill *fill = container_of(transfer, struct fill, transfer);

    if (status == -EHOSTDOWN) {
        stall(fill);
        return;
    }
    if (status < 0) {
        fail(fill, status);
        return;
    }
    list_for_each (waiter, &fill->waiters, struct fill_waiter, waiter.task.link)
        if (waiter->fetched)
            *waiter->fetched += length;
    if (!transfer_is_all_asked(transfer))
        scheduler_wake(cache_of(fill));
    else if (!transfer->in_flight)
        begin_parse(fill);
}

struct rate_limits fill_rate_limits(const struct fill *fill)
{
    const struct fill_waiter *waiter = fill_waiters_fastest(&fill->waiters);
    struct cache *cache = cache_of(fill);

    if (fill->priority == PRIORITY_URGENT || disk_has(cache->disk, &fill->access.file->at.version))
        return (struct rate_limits){0};
    return (struct rate_limits){&cache->rate_limit, waiter ? waiter->rate_limit : NULL};
}

void fill_request_pieces(struct fill *fill)
{
    if (!transfer_request_pieces(&fill->transfer, fill_rate_limits(fill)))
        return;
    list_remove(&fill->link);
    if (!fill->transfer.in_flight)
        begin_parse(fill);
}

void fill_begin(struct fill *fill)
{
    struct cache *cache = cache_of(fill);
    int64_t fetched_ns = fill->memory ? fill->access.file->fetched_ns : clock_wall_ns();

    fill->segment = cache_segment_begin_fill(&fill->access, fetched_ns, &fill->offset);
    if (!fill->segment) {
        fill_refuse(fill);
        return;
    }
    fill->record = segment_at(fill->segment->storage, fill->offset);
    fill->transfer = (struct transfer){
        .access = &fill->access,
        .segment = fill->segment->storage,
        .offset = fill->record->bytes_offset,
        .memory = fill->memory,
        .priority = &fill->priority,
        .arrived = on_piece,
    };
    transfer_begin(&fill->transfer);
    cache->table_headroom += fill_weight(fill);
    fill->state = FILL_FETCHING;
    requeue(&cache->fetching, fill);
    fill_request_pieces(fill);
}

static struct fill *fill_get(const struct file_access *access)
{
    struct fill *fill = access->file->fill;

    if (fill)
        return fill;
    fill = access->file->fill = alloc_one(struct fill);
    fill->access = file_access_copy(access);
    list_init(&fill->link);
    list_init(&fill->waiters);
    scheduler_enqueue(fill);
    return fill;
}

void fill_request(const struct file_access *access, struct fill_waiter *waiter)
{
    const struct file *file = access->file;
    struct cache *cache = file->cache;

    if (file->segment || file_is_dropped(file)) {
        waiter_wake(cache->inbox, &waiter->waiter, file->segment ? 0 : -ESTALE);
        return;
    }

    struct fill *fill = fill_get(access);
    list_append(&fill->waiters, &waiter->waiter.task.link);
    fill->claim = MAX(fill->claim, waiter->claim);
    if (waiter->priority == PRIORITY_URGENT && fill->priority == PRIORITY_BACKGROUND) {
        fill->priority = PRIORITY_URGENT;
        fill->continues_without_waiters = true;
        if (fill->state == FILL_WAITING)
            scheduler_enqueue(fill);
        scheduler_wake(cache);
    }
}

void fill_in_background(const struct file_access *access)
{
    if (!access->file->segment && !file_is_dropped(access->file))
        fill_get(access)->continues_without_waiters = true;
}

void fill_from_memory(const struct file_access *access, void *bytes, struct fill_waiter *waiter)
{
    struct fill *fill = fill_get(access);

    fill->memory = bytes;
    fill->priority = PRIORITY_URGENT;
    waiter->claim = ROOM_FOR_REPACK;
    scheduler_enqueue(fill);
    fill_request(access, waiter);
}

bool fill_ends_soon(const struct file *file)
{
    const struct fill *fill = file->fill;

    if (!fill || fill->memory)
        return fill;

    struct rate_limits limits = fill_rate_limits(fill);
    return fill->state != FILL_WAITING && !fill->status && file_size(file) <= TRANSFER_WINDOW &&
           !rate_limit_is_limited(limits.daemon) && !rate_limit_is_limited(limits.warm);
}

void fill_cancel_if_unwanted(struct file *file)
{
    struct fill *fill = file->fill;

    if (fill && file_is_dropped(file))
        fail(fill, -ESTALE);
    else if (fill && !is_wanted(fill))
        fail(fill, -ECANCELED);
}
