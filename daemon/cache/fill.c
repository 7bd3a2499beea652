#include "daemon/cache/fill.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/base/pool.h"
#include "daemon/cache/fetch.h"
#include "daemon/cache/parse.h"
#include "daemon/cache/shelf.h"
#include "daemon/cache/spill.h"
#include "daemon/cache/suspect.h"

enum {
    PIECE_SIZE = 8 << 20,
    FILL_WINDOW = 64 << 20, /* in flight for one file */
    LANE_BYTES = 128 << 20,
    LANE_FILES = 512,
};

static const double OUTAGE_RETRY_SECONDS = 0.25;

enum fill_state {
    FILL_WAITING,
    FILL_FETCHING,
    FILL_WORKING, /* a worker has it: parsing or committing */
    FILL_PARSED,
};

struct fill {
    struct list link; /* in its lane, in `hungry` or in `parsed` */
    struct ticket ticket;
    enum fill_state state;
    int status;
    struct list waiters;
    enum room_claim claim;
    bool is_urgent;
    bool is_wanted_anyway; /* by fill_behind() */
    void *memory;

    /* Once it has room. */
    struct fill_lane *lane;
    struct shelf *shelf;
    struct record *record;
    uint64_t offset;
    uint64_t asked; /* bytes that have a piece */
    uint64_t in_flight;
    uint64_t unfilled;
    struct list stalled; /* pieces that met an outage */
    double retry_at;
    struct parse parse;
    struct task commit;
    uint64_t table_offset;
};

struct piece {
    struct task task;
    struct fill *fill;
    struct fetch fetch;
};

static struct cache *cache_of(const struct fill *fill)
{
    return fill->ticket.as->cache;
}

static uint64_t size_of(const struct fill *fill)
{
    return file_size(fill->ticket.file);
}

/* What the fill counts for in its lane, and the guess at its table. */
static uint64_t weight_of(const struct fill *fill)
{
    return MIN(fill->ticket.file->at.version.size + segment_slack(), FILL_WINDOW);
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
    fills_pump(cache_of(fill));
}

static void wait_for_room(struct fill *fill)
{
    struct list *waiting = &cache_of(fill)->lanes[fill->is_urgent].waiting;

    fill->state = FILL_WAITING;
    list_remove(&fill->link);
    /* A repack goes to the front, because the others may be waiting for it. */
    requeue(fill->memory ? waiting->next : waiting, fill);
}

static void change_lane(struct fill *fill, struct fill_lane *lane)
{
    if (fill->lane) {
        fill->lane->bytes -= weight_of(fill);
        fill->lane->count--;
    }
    fill->lane = lane;
    if (lane) {
        lane->bytes += weight_of(fill);
        lane->count++;
    }
}

/* Gives back all that admission took. The record is dead unless its file was loaded. */
static void leave_shelf(struct fill *fill)
{
    struct cache *cache = cache_of(fill);

    if (!fill->shelf)
        return;
    if (fill->ticket.file->shelf != fill->shelf)
        shelf_bury(fill->shelf, fill->offset, fill->record->block.length);
    shelf_end_fill(fill->shelf);
    fill->shelf = NULL;
    change_lane(fill, NULL);
    cache->promised -= weight_of(fill);
    cache->unfilled -= fill->unfilled;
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
        wait_for_room(fill);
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
    fills_pump(cache);
}

/* Ends the fill now if nothing of it is away, and otherwise once that is back. */
static void fail(struct fill *fill, int status)
{
    if (!fill->status)
        fill->status = status;
    list_remove(&fill->link);
    for (struct piece *piece; (piece = list_pop(&fill->stalled, struct piece, task.link));) {
        fill->in_flight -= piece->fetch.length;
        free(piece);
    }
    if (fill->state != FILL_WORKING && !fill->in_flight)
        finish(fill, fill->status);
}

static void run_commit(struct task *task)
{
    struct fill *fill = container_of(task, struct fill, commit);
    struct segment *segment = fill->shelf->segment;
    const struct table *table = fill->parse.result.table;

    if (!segment_is_slight(fill->table_offset, table->size) &&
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

static void place_table(struct fill *fill)
{
    struct cache *cache = cache_of(fill);
    struct segment *segment = fill->shelf->segment;
    uint64_t size = fill->parse.result.table->size;
    uint64_t bound = segment_table_bound(size);

    if (segment->end + bound > segment->shm.size) {
        /* It expands beyond its segment. Now that we know by how much, the next one will do. */
        shelf_close(fill->shelf);
        leave_shelf(fill);
        wait_for_room(fill);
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
    if (segment_is_slight(fill->table_offset, size)) {
        run_commit(&fill->commit);
        inbox_post(cache->inbox, &fill->commit);
    } else {
        pool_submit(cache->arena.pages, &fill->commit);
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
    parse_whole(cache_of(fill), &fill->parse,
                segment_at(fill->shelf->segment, fill->record->bytes_offset), size_of(fill));
}

static void wake_clients(struct fill *fill, int status)
{
    list_for_each (waiter, &fill->waiters, struct fill_waiter, waiter.task.link) {
        if (waiter->is_urgent) {
            list_remove(&waiter->waiter.task.link);
            waiter_wake(cache_of(fill)->inbox, &waiter->waiter, status);
        }
    }
}

/* Clients keep their own deadlines, and tell their users what they are waiting for. */
static void stall(struct fill *fill, struct piece *piece)
{
    wake_clients(fill, -EHOSTDOWN);
    /* A fill whose source is down must not hold up the others. */
    change_lane(fill, NULL);
    list_append(&fill->stalled, &piece->task.link);
    fill->retry_at = clock_now() + OUTAGE_RETRY_SECONDS;
    requeue(&cache_of(fill)->hungry, fill);
}

static void on_piece_fetched(struct fetch *fetch)
{
    struct piece *piece = container_of(fetch, struct piece, fetch);
    struct fill *fill = piece->fill;
    int status = fill->status ? fill->status : fetch->status;
    uint64_t length = fetch->length;

    if (status == -EHOSTDOWN) {
        stall(fill, piece);
        return;
    }
    free(piece);
    fill->in_flight -= length;
    if (status < 0) {
        fail(fill, status);
        return;
    }
    list_for_each (waiter, &fill->waiters, struct fill_waiter, waiter.task.link)
        if (waiter->fetched)
            *waiter->fetched += length;
    if (fill->asked == size_of(fill) && !fill->in_flight)
        begin_parse(fill);
    else if (fill->asked < size_of(fill))
        fills_pump(cache_of(fill));
}

static void run_populate(struct task *task)
{
    struct piece *piece = container_of(task, struct piece, task);
    struct fetch *fetch = &piece->fetch;
    const struct fill *fill = piece->fill;

    fetch->status = segment_populate(fill->shelf->segment,
                                     fill->record->bytes_offset + fetch->offset, fetch->length);
    if (fetch->status == 0 && fill->memory)
        memcpy(fetch->buffer, (const char *)fill->memory + fetch->offset, fetch->length);
}

static void on_populated(struct task *task)
{
    struct piece *piece = container_of(task, struct piece, task);
    struct fill *fill = piece->fill;

    fill->unfilled -= piece->fetch.length;
    cache_of(fill)->unfilled -= piece->fetch.length;
    piece->fetch.urgent = fill->is_urgent;
    if (fill->status || fill->memory || piece->fetch.status < 0)
        on_piece_fetched(&piece->fetch);
    else
        fetch_start(&piece->fetch);
}

static void ask_for_piece(struct fill *fill, uint64_t length)
{
    struct piece *piece = alloc_one(struct piece);

    piece->fill = fill;
    piece->task = (struct task){.run = run_populate, .done = on_populated};
    piece->fetch = (struct fetch){
        .ticket = &fill->ticket,
        .offset = fill->asked,
        .length = length,
        .buffer = segment_at(fill->shelf->segment, fill->record->bytes_offset + fill->asked),
        .done = on_piece_fetched,
    };
    fill->asked += length;
    fill->in_flight += length;
    if (!fill->memory && segment_is_slight(fill->record->bytes_offset, size_of(fill)))
        inbox_post(cache_of(fill)->inbox, &piece->task);
    else
        pool_submit(cache_of(fill)->arena.pages, &piece->task);
}

/* The daemon's pace and the warm's. Rates spare the source, so they bind nothing else. */
struct paces {
    struct pace *daemon;
    struct pace *warm;
};

static struct paces paces_of(const struct fill *fill)
{
    const struct fill_waiter *waiter = fill_waiters_quickest(&fill->waiters);
    struct cache *cache = cache_of(fill);

    if (fill->is_urgent || disk_has(cache->disk, &fill->ticket.file->at.version))
        return (struct paces){0};
    return (struct paces){&cache->pace, waiter ? waiter->pace : NULL};
}

static void feed(struct fill *fill)
{
    struct paces paces = paces_of(fill);

    if (clock_now() < fill->retry_at)
        return;
    for (struct piece *piece; (piece = list_pop(&fill->stalled, struct piece, task.link));)
        fetch_start(&piece->fetch);
    while (fill->asked < size_of(fill)) {
        uint64_t length = MIN(size_of(fill) - fill->asked, PIECE_SIZE);

        if (fill->in_flight >= FILL_WINDOW || !pace_is_ready(paces.daemon) ||
            !pace_is_ready(paces.warm))
            return;
        length = pace_trim(paces.warm, pace_trim(paces.daemon, length));
        pace_spend(paces.daemon, length);
        pace_spend(paces.warm, length);
        ask_for_piece(fill, length);
    }
    list_remove(&fill->link);
    if (!fill->in_flight)
        begin_parse(fill);
}

/* Returns false if the fill must wait, and so must those behind it. */
static bool admit(struct fill *fill, struct fill_lane *lane)
{
    struct cache *cache = cache_of(fill);
    const struct file *file = fill->ticket.file;
    enum room_answer answer = room_ask(file, file->footprint, fill->claim);

    /* Tables come second. Near the limit, leave them the room rather than waste their files. */
    if (answer == ROOM_SOON ||
        (answer == ROOM_NOW && cache->promised && !fill->memory &&
         cache->arena.used + cache->promised + file->footprint > room_limit(cache)))
        return false;
    if (fill->is_urgent)
        cache->refused_at = 0;
    if (answer == ROOM_NOW)
        fill->shelf = shelf_begin_fill(
            &fill->ticket, fill->memory ? file->fetched_ns : clock_wall_ns(), &fill->offset);
    if (!fill->shelf) {
        finish(fill, -ENOSPC);
        return true;
    }

    fill->record = segment_at(fill->shelf->segment, fill->offset);
    change_lane(fill, lane);
    fill->asked = 0;
    fill->unfilled = size_of(fill);
    cache->promised += weight_of(fill);
    cache->unfilled += fill->unfilled;
    fill->state = FILL_FETCHING;
    requeue(&cache->hungry, fill);
    feed(fill);
    return true;
}

/*
 * The room may be held by a warm that takes hours, or by a source that is down. After a moment,
 * clients read through instead, and their fills wait on in the background.
 */
static bool step_aside(struct fill *fill)
{
    struct cache *cache = cache_of(fill);

    if (!fill->is_urgent || fill->memory)
        return false;
    if (cache->refused_at == 0)
        cache->refused_at = clock_now();
    if (clock_now() - cache->refused_at < PATIENCE_SHORT)
        return false;
    wake_clients(fill, -ENOSPC);
    fill->is_urgent = false;
    wait_for_room(fill);
    return true;
}

static void pump_lane(struct cache *cache, struct fill_lane *lane)
{
    /* Each admission asks for another pump, so stopping early loses nothing. */
    for (int turn = 0; turn < SLICE / 4; turn++) {
        struct fill *fill = list_first(&lane->waiting, struct fill, link);
        bool is_full = lane->bytes >= LANE_BYTES || lane->count >= LANE_FILES;

        if (!fill || (is_full && !fill->memory) || !pace_is_ready(paces_of(fill).daemon) ||
            !(admit(fill, lane) || step_aside(fill)))
            return;
    }
}

static void pump(struct task *task)
{
    struct cache *cache = container_of(task, struct cache, pump);

    cache->pump_posted = false;
    list_for_each (fill, &cache->parsed, struct fill, link)
        place_table(fill);
    list_for_each (fill, &cache->hungry, struct fill, link)
        feed(fill);
    pump_lane(cache, &cache->lanes[true]);
    pump_lane(cache, &cache->lanes[false]);
}

void fills_pump(struct cache *cache)
{
    if (cache->pump_posted)
        return;
    cache->pump_posted = true;
    cache->pump.done = pump;
    inbox_post(cache->inbox, &cache->pump);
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
    list_init(&fill->stalled);
    wait_for_room(fill);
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
    if (waiter->is_urgent && !fill->is_urgent) {
        fill->is_urgent = fill->is_wanted_anyway = true;
        if (fill->state == FILL_WAITING)
            wait_for_room(fill);
        fills_pump(cache);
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
    fill->is_urgent = true;
    waiter->claim = ROOM_FOR_REPACK;
    wait_for_room(fill);
    fill_request(ticket, waiter);
}

bool fill_is_imminent(const struct file *file)
{
    const struct fill *fill = file->fill;

    if (!fill || fill->memory)
        return fill;

    struct paces paces = paces_of(fill);
    return fill->state != FILL_WAITING && !fill->status && file_size(file) <= FILL_WINDOW &&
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
