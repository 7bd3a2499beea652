#include "daemon/cache/fill.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/pool.h"
#include "daemon/cache/lane.h"
#include "daemon/cache/shelf.h"
#include "daemon/cache/spill.h"
#include "daemon/cache/suspect.h"
#include "daemon/common/alloc.h"
#include "daemon/disk/disk.h"

static struct cache *cache_of(const struct fill *fill)
{
    return fill->ticket.as->cache;
}

static uint64_t size_of(const struct fill *fill)
{
    return file_size(fill->ticket.file);
}

uint64_t fill_weight(const struct fill *fill)
{
    return MIN(size_of(fill) + segment_overhead(), TRANSFER_WINDOW);
}

struct fill_waiter *fill_waiters_quickest(const struct list *waiters)
{
    struct fill_waiter *quickest = NULL;

    list_for_each (waiter, waiters, struct fill_waiter, waiter.task.link) {
        if (waiter->is_abandoned)
            continue;
        if (!pace_is_limited(waiter->pace))
            return waiter;
        if (!quickest || waiter->pace->rate > quickest->pace->rate)
            quickest = waiter;
    }
    return quickest;
}

static bool is_wanted(const struct fill *fill)
{
    return fill->is_wanted_anyway || fill_waiters_quickest(&fill->waiters);
}

static void requeue(struct list *list, struct fill *fill)
{
    list_remove(&fill->link);
    list_append(list, &fill->link);
    lanes_pump(cache_of(fill));
}

/* Gives back all that admission took. The record is dead unless its file was loaded. */
static void leave_shelf(struct fill *fill)
{
    lane_leave(fill);
    if (!fill->shelf)
        return;
    if (fill->ticket.file->shelf != fill->shelf)
        shelf_bury(fill->shelf, fill->offset, fill->record->block.length);
    shelf_end_fill(fill->shelf);
    fill->shelf = NULL;
    cache_of(fill)->promised -= fill_weight(fill);
    transfer_end(&fill->transfer);
    free(fill->parse.result.table);
    fill->parse.result.table = NULL;
}

static void finish(struct fill *fill, int status)
{
    struct cache *cache = cache_of(fill);

    leave_shelf(fill);
    /* Someone came to want it while its last pieces were on their way back. */
    if (status == -ECANCELED && is_wanted(fill) && !file_is_dropped(fill->ticket.file)) {
        fill->status = 0;
        lane_join(fill);
        return;
    }
    list_remove(&fill->link);
    fill->ticket.file->fill = NULL;
    if (status == 0 && !fill->memory)
        suspect_note(&fill->ticket, fill->ticket.file->fetched_ns);
    if (status == 0 || (status == -ENOSPC && fill->is_wanted_anyway))
        spill_request(&fill->ticket, NULL);
    waiters_wake(cache->inbox, &fill->waiters, status);
    ticket_clear(&fill->ticket);
    free(fill->memory);
    free(fill);
    lanes_pump(cache);
}

/* Ends the fill now if nothing of it is away, and otherwise once that is back. */
static void fail(struct fill *fill, int status)
{
    if (!fill->status)
        fill->status = status;
    list_remove(&fill->link);
    if (fill->shelf)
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
    struct segment *segment = fill->shelf->segment;
    const struct table *table = fill->parse.result.table;

    if (!segment_is_prefaulted(fill->table_offset, table->size) &&
        segment_populate(segment, fill->table_offset, table->size) < 0)
        return;
    memcpy(segment_at(segment, fill->table_offset), table, table->size);
    fill->record->table_offset = fill->table_offset;
    atomic_store_explicit(&fill->record->block.committed, 1, memory_order_release);
}

static void on_committed(struct task *task)
{
    struct fill *fill = container_of(task, struct fill, commit);

    if (!fill->status && !fill->record->block.committed)
        fill->status = -ENOSPC;
    if (!fill->status)
        file_load(fill->ticket.file, fill->shelf, fill->offset);
    finish(fill, fill->status);
}

void fill_place_table(struct fill *fill)
{
    struct cache *cache = cache_of(fill);
    struct segment *segment = fill->shelf->segment;
    uint64_t size = fill->parse.result.table->size;
    uint64_t bound = segment_table_bound(size);

    if (segment->end + bound > segment->shm.size) {
        /* It expands beyond its segment. Now that we know by how much, the next one will do. */
        shelf_close(fill->shelf);
        leave_shelf(fill);
        lane_join(fill);
        return;
    }

    /* The fills that wait here must not wait for each other. */
    uint64_t promised = cache->promised;
    cache->promised = 0;
    bool fits_in_page = segment->end + bound <= segment_charge(segment);
    enum room_answer answer =
        fits_in_page ? ROOM_NOW : room_ask(fill->ticket.file, bound, fill->claim);
    cache->promised = promised;
    if (answer == ROOM_SOON)
        return;

    fill->table_offset = answer == ROOM_NOW ? segment_reserve_table(segment, size) : 0;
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
    file_set_table_size(fill->ticket.file, parse->result.table->size);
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
                segment_at(fill->shelf->segment, fill->record->bytes_offset), size_of(fill));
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
    lane_leave(fill);
    requeue(&cache_of(fill)->hungry, fill);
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
        lanes_pump(cache_of(fill));
    else if (!transfer->in_flight)
        begin_parse(fill);
}

struct paces fill_paces(const struct fill *fill)
{
    const struct fill_waiter *waiter = fill_waiters_quickest(&fill->waiters);
    struct cache *cache = cache_of(fill);

    if (fill->priority == PRIORITY_URGENT || disk_has(cache->disk, &fill->ticket.file->at.version))
        return (struct paces){0};
    return (struct paces){&cache->pace, waiter ? waiter->pace : NULL};
}

void fill_feed(struct fill *fill)
{
    if (!transfer_feed(&fill->transfer, fill_paces(fill)))
        return;
    list_remove(&fill->link);
    if (!fill->transfer.in_flight)
        begin_parse(fill);
}

void fill_begin(struct fill *fill)
{
    struct cache *cache = cache_of(fill);
    int64_t fetched_ns = fill->memory ? fill->ticket.file->fetched_ns : clock_wall_ns();

    fill->shelf = shelf_begin_fill(&fill->ticket, fetched_ns, &fill->offset);
    if (!fill->shelf) {
        fill_refuse(fill);
        return;
    }
    fill->record = segment_at(fill->shelf->segment, fill->offset);
    fill->transfer = (struct transfer){
        .ticket = &fill->ticket,
        .segment = fill->shelf->segment,
        .offset = fill->record->bytes_offset,
        .memory = fill->memory,
        .priority = &fill->priority,
        .arrived = on_piece,
    };
    transfer_begin(&fill->transfer);
    cache->promised += fill_weight(fill);
    fill->state = FILL_FETCHING;
    requeue(&cache->hungry, fill);
    fill_feed(fill);
}

static struct fill *fill_get(const struct ticket *ticket)
{
    struct fill *fill = ticket->file->fill;

    if (fill)
        return fill;
    fill = ticket->file->fill = alloc_one(struct fill);
    fill->ticket = ticket_copy(ticket);
    list_init(&fill->link);
    list_init(&fill->waiters);
    lane_join(fill);
    return fill;
}

void fill_request(const struct ticket *ticket, struct fill_waiter *waiter)
{
    const struct file *file = ticket->file;
    struct cache *cache = file->cache;

    if (file->shelf || file_is_dropped(file)) {
        waiter_wake(cache->inbox, &waiter->waiter, file->shelf ? 0 : -ESTALE);
        return;
    }

    struct fill *fill = fill_get(ticket);
    list_append(&fill->waiters, &waiter->waiter.task.link);
    fill->claim = MAX(fill->claim, waiter->claim);
    if (waiter->priority == PRIORITY_URGENT && fill->priority == PRIORITY_BACKGROUND) {
        fill->priority = PRIORITY_URGENT;
        fill->is_wanted_anyway = true;
        if (fill->state == FILL_WAITING)
            lane_join(fill);
        lanes_pump(cache);
    }
}

void fill_behind(const struct ticket *ticket)
{
    if (!ticket->file->shelf && !file_is_dropped(ticket->file))
        fill_get(ticket)->is_wanted_anyway = true;
}

void fill_from_memory(const struct ticket *ticket, void *bytes, struct fill_waiter *waiter)
{
    struct fill *fill = fill_get(ticket);

    fill->memory = bytes;
    fill->priority = PRIORITY_URGENT;
    waiter->claim = ROOM_FOR_REPACK;
    lane_join(fill);
    fill_request(ticket, waiter);
}

bool fill_is_imminent(const struct file *file)
{
    const struct fill *fill = file->fill;

    if (!fill || fill->memory)
        return fill;

    struct paces paces = fill_paces(fill);
    return fill->state != FILL_WAITING && !fill->status && file_size(file) <= TRANSFER_WINDOW &&
           !pace_is_limited(paces.daemon) && !pace_is_limited(paces.warm);
}

void fill_reconsider(struct file *file)
{
    struct fill *fill = file->fill;

    if (fill && file_is_dropped(file))
        fail(fill, -ESTALE);
    else if (fill && !is_wanted(fill))
        fail(fill, -ECANCELED);
}
