#include "daemon/cache/fill/fill.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/pool.h"
#include "daemon/common/alloc.h"
#include "daemon/disk/disk.h"

#define TO(state) (1U << (state))

static const unsigned legal_moves[] = {
    [FILL_QUEUED] = TO(FILL_FETCHING) | TO(FILL_ENDED),
    [FILL_FETCHING] = TO(FILL_PARSING) | TO(FILL_QUEUED) | TO(FILL_ENDED),
    [FILL_PARSING] = TO(FILL_PLACING) | TO(FILL_QUEUED) | TO(FILL_ENDED),
    [FILL_PLACING] = TO(FILL_COMMITTING) | TO(FILL_QUEUED) | TO(FILL_ENDED),
    [FILL_COMMITTING] = TO(FILL_QUEUED) | TO(FILL_ENDED),
    [FILL_ENDED] = 0,
};

/* Also takes the fill off the scheduler's list for its old state. */
static void move_to(struct fill *fill, enum fill_state state)
{
    assert(legal_moves[fill->state] & TO(state));
    assert(state == FILL_FETCHING || !fill->transfer.in_flight);
    if (state == FILL_QUEUED || state == FILL_ENDED)
        assert(!fill->segment);
    else
        assert(fill->segment);
    fill->state = state;
    list_remove(&fill->link);
}

static void wait_in(struct list *list, struct fill *fill)
{
    list_remove(&fill->link);
    list_append(list, &fill->link);
    scheduler_wake(fill->scheduler);
}

static struct catalog *catalog_of(const struct fill *fill)
{
    return fill->scheduler->catalog;
}

static uint64_t size_of(const struct fill *fill)
{
    return file_size(fill->access.file);
}

static const struct table *table_of(const struct fill *fill)
{
    return fill->moved_table ? fill->moved_table : fill->parsed->table;
}

uint64_t fill_weight(const struct fill *fill)
{
    return MIN(size_of(fill) + page_size(), fill->scheduler->io->parallelism.bytes_per_file);
}

static bool is_wanted(const struct fill *fill)
{
    return fill->continues_without_waiters || fill_waiters_fastest(&fill->waiters);
}

/* Releases all that admission and fill_begin() took. The record is dead unless it was loaded. */
static void leave_segment(struct fill *fill)
{
    scheduler_release_slot(fill);
    if (!fill->segment)
        return;
    if (fill->access.file->segment != fill->segment)
        cache_segment_mark_dead(fill->segment, fill->offset, fill->record->block.length);
    file_set_filling(fill->access.file, false);
    cache_segment_end_fill(fill->segment);
    fill->segment = NULL;
    room_end_fill(fill->scheduler->room, fill_weight(fill));
    transfer_end(&fill->transfer);
    heap_table_unref(fill->parsed);
    fill->parsed = NULL;
}

static void start_again(struct fill *fill)
{
    leave_segment(fill);
    move_to(fill, FILL_QUEUED);
    fill->status = 0;
    scheduler_enqueue(fill);
}

/* For a file that found no room. If a client is about to probe it, the probe saves its bytes. */
static bool should_spill(const struct fill *fill)
{
    return fill->continues_without_waiters &&
           (fill->priority == PRIORITY_BACKGROUND || fill->access.file->table);
}

static void finish(struct fill *fill, int status)
{
    struct fill_scheduler *scheduler = fill->scheduler;
    struct file *file = fill->access.file;

    if (status == -ECANCELED && is_wanted(fill) && !file_is_dropped(file)) {
        start_again(fill);
        return;
    }
    /* Whoever waits will read the file through, and need not fetch and parse it again. */
    if (status == -ENOSPC && fill->parsed)
        heap_table_keep(fill->parsed, file);
    leave_segment(fill);
    move_to(fill, FILL_ENDED);
    file->fill = NULL;
    if (status == 0 && !fill->memory)
        recheck_if_recent(scheduler->rechecks, &fill->access, file->fetched_ns);
    if (status == 0 || (status == -ENOSPC && should_spill(fill)))
        spill_request(scheduler->spills, &fill->access, NULL);
    waiters_wake(scheduler->catalog->inbox, &fill->waiters, status);
    file_access_clear(&fill->access);
    if (fill->memory_segment)
        segment_unref(fill->memory_segment);
    else
        free(fill->memory);
    free(fill);
    scheduler_wake(scheduler);
}

/* Ends the fill now, unless a worker or a read is using it. Then their callback ends it. */
static void fail(struct fill *fill, int status)
{
    bool is_with_worker = fill->state == FILL_PARSING || fill->state == FILL_COMMITTING;

    if (!fill->status)
        fill->status = status;
    list_remove(&fill->link);
    if (fill->segment)
        transfer_abandon(&fill->transfer);
    if (!is_with_worker && !fill->transfer.in_flight)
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
    const struct table *table = table_of(fill);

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

static void begin_commit(struct fill *fill)
{
    move_to(fill, FILL_COMMITTING);
    fill->commit.run = run_commit;
    fill->commit.done = on_committed;
    if (segment_is_prefaulted(fill->table_offset, table_of(fill)->size)) {
        run_commit(&fill->commit);
        inbox_post(catalog_of(fill)->inbox, &fill->commit);
    } else {
        pool_submit(catalog_of(fill)->arena->pages, &fill->commit, PRIORITY_URGENT);
    }
}

bool fill_place_table(struct fill *fill)
{
    struct segment *storage = fill->segment->storage;
    struct io *io = fill->scheduler->io;
    uint64_t size = table_of(fill)->size;
    uint64_t bound = segment_table_bound(size);
    enum admission admission = ADMIT_NOW;

    if (storage->end + bound > storage->shm.size) {
        /* The file's footprint now includes this table, so the next segment is large enough. */
        cache_segment_close(fill->segment);
        start_again(fill);
        return true;
    }
    /* A table that fits in the segment's last page needs no more memory. */
    if (bound > segment_rest_of_page(storage))
        admission = admission_make_room_for_table(fill->scheduler->room, fill->access.file, bound,
                                                  fill->reason);
    /* While it is copied, the table is in both places. Other tables may be waiting as this one. */
    if (admission == ADMIT_NOW && !fill->memory && !memory_gauge_take_for_arena(&io->gauge, bound))
        admission = io->heap.working ? ADMIT_LATER : ADMIT_NEVER;
    if (admission == ADMIT_LATER)
        return false;

    fill->table_offset = admission == ADMIT_NOW ? segment_reserve_table(storage, size) : 0;
    if (fill->table_offset) {
        begin_commit(fill);
    } else {
        fill->segment->refused_bytes += fill->record->block.length;
        fill_refuse(fill);
    }
    return true;
}

static void begin_placing(struct fill *fill)
{
    file_set_table_size(fill->access.file, table_of(fill)->size);
    move_to(fill, FILL_PLACING);
    wait_in(&fill->scheduler->placing, fill);
}

static void on_parsed(struct parse *parse)
{
    struct fill *fill = container_of(parse, struct fill, parse);

    if (parse->result.table)
        fill->parsed = heap_table_new(parse->result.table, &parse->claim);
    heap_claim_release(&parse->claim);
    if (parse->status == -ENOMEM)
        fill->access.file->heap_to_parse = parse->heap_needed;
    if (!fill->parsed || fill->status) {
        finish(fill, fill->status ? fill->status : parse->status);
        return;
    }
    begin_placing(fill);
}

static void begin_parse(struct fill *fill)
{
    move_to(fill, FILL_PARSING);
    /* A second parse could be refused for lack of memory, and the file may be pinned. */
    if (fill->moved_table) {
        begin_placing(fill);
        return;
    }
    fill->parse = (struct parse){.done = on_parsed,
                                 .priority = fill->priority,
                                 .heap_needed = fill->access.file->heap_to_parse};
    parse_whole(fill->scheduler->io, &fill->parse,
                segment_at(fill->segment->storage, fill->record->bytes_offset), size_of(fill));
}

static void wake_urgent_waiters(struct fill *fill, int status)
{
    list_for_each (waiter, &fill->waiters, struct fill_waiter, waiter.task.link) {
        if (waiter->priority == PRIORITY_URGENT) {
            list_remove(&waiter->waiter.task.link);
            waiter_wake(catalog_of(fill)->inbox, &waiter->waiter, status);
        }
    }
}

void fill_demote(struct fill *fill)
{
    assert(fill->state == FILL_QUEUED);
    wake_urgent_waiters(fill, -ENOSPC);
    fill->priority = PRIORITY_BACKGROUND;
    scheduler_enqueue(fill);
}

static void wait_for_source(struct fill *fill)
{
    /* Clients have their own deadlines, and tell their users why they wait. So tell them now. */
    wake_urgent_waiters(fill, -EHOSTDOWN);
    /* Fills from other sources can use the slot meanwhile. */
    scheduler_release_slot(fill);
    wait_in(&fill->scheduler->fetching, fill);
}

static void on_piece(struct transfer *transfer, uint64_t length, int status)
{
    struct fill *fill = container_of(transfer, struct fill, transfer);

    if (status == -EHOSTDOWN) {
        wait_for_source(fill);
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
        scheduler_wake(fill->scheduler);
    else if (!transfer->in_flight)
        begin_parse(fill);
}

struct rate_limits fill_rate_limits(const struct fill *fill)
{
    const struct fill_waiter *waiter = fill_waiters_fastest(&fill->waiters);

    if (fill->priority == PRIORITY_URGENT || fill->access.file->result ||
        disk_has(catalog_of(fill)->disk, &fill->access.file->at.version))
        return (struct rate_limits){0};
    return (struct rate_limits){fill->scheduler->rate_limit, waiter ? waiter->rate_limit : NULL};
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
    struct fill_scheduler *scheduler = fill->scheduler;
    int64_t fetched_ns = fill->memory ? fill->access.file->fetched_ns : clock_wall_ns();

    fill->segment = cache_segment_begin_fill(&fill->access, fetched_ns, &fill->offset);
    if (!fill->segment) {
        fill_refuse(fill);
        return;
    }
    file_set_filling(fill->access.file, true);
    fill->record = segment_at(fill->segment->storage, fill->offset);
    fill->transfer = (struct transfer){
        .access = &fill->access,
        .segment = fill->segment->storage,
        .offset = fill->record->bytes_offset,
        .memory = fill->memory,
        .priority = &fill->priority,
        .arrived = on_piece,
    };
    transfer_begin(scheduler->io, &fill->transfer);
    room_begin_fill(scheduler->room, fill_weight(fill));
    move_to(fill, FILL_FETCHING);
    wait_in(&scheduler->fetching, fill);
    fill_request_pieces(fill);
}

static struct fill *find_or_queue(struct fill_scheduler *scheduler,
                                  const struct file_access *access)
{
    struct fill *fill = access->file->fill;

    if (fill)
        return fill;
    fill = access->file->fill = alloc_one(struct fill);
    fill->scheduler = scheduler;
    fill->access = file_access_copy(access);
    fill->state = FILL_QUEUED;
    list_init(&fill->link);
    list_init(&fill->waiters);
    scheduler_enqueue(fill);
    return fill;
}

void fill_request(struct fill_scheduler *scheduler, const struct file_access *access,
                  struct fill_waiter *waiter)
{
    const struct file *file = access->file;

    if (file->segment || file_is_dropped(file)) {
        waiter_wake(scheduler->catalog->inbox, &waiter->waiter, file->segment ? 0 : -ESTALE);
        return;
    }
    if (!file->fill && !parse_may_fit(scheduler->io, file)) {
        waiter_wake(scheduler->catalog->inbox, &waiter->waiter, -ENOMEM);
        return;
    }

    struct fill *fill = find_or_queue(scheduler, access);
    list_append(&fill->waiters, &waiter->waiter.task.link);
    fill->reason = MAX(fill->reason, waiter->reason);
    if (waiter->priority == PRIORITY_URGENT && fill->priority == PRIORITY_BACKGROUND) {
        fill->priority = PRIORITY_URGENT;
        fill->continues_without_waiters = true;
        if (fill->state == FILL_QUEUED)
            scheduler_enqueue(fill);
        scheduler_wake(scheduler);
    }
}

void fill_in_background(struct fill_scheduler *scheduler, const struct file_access *access)
{
    if (!access->file->segment && !file_is_dropped(access->file) &&
        parse_may_fit(scheduler->io, access->file))
        find_or_queue(scheduler, access)->continues_without_waiters = true;
}

void fill_from_memory(struct fill_scheduler *scheduler, const struct file_access *access,
                      void *bytes, const struct table *table, struct fill_waiter *waiter)
{
    struct fill *fill = find_or_queue(scheduler, access);

    assert(fill->state == FILL_QUEUED);
    fill->memory = bytes;
    fill->moved_table = format_refusal_is_outdated(table, bytes, size_of(fill)) ? NULL : table;
    fill->priority = PRIORITY_URGENT;
    waiter->reason = FILL_FOR_REPACK;
    scheduler_enqueue(fill);
    fill_request(scheduler, access, waiter);
}

void fill_from_record(struct fill_scheduler *scheduler, const struct file_access *access,
                      struct fill_waiter *waiter)
{
    struct file *file = access->file;
    struct segment *storage = segment_ref(file->segment->storage);
    void *bytes = segment_at(storage, file_record(file)->bytes_offset);
    const struct table *table = segment_at(storage, file_record(file)->table_offset);

    file_unload(file);
    fill_from_memory(scheduler, access, bytes, table, waiter);
    file->fill->memory_segment = storage;
}

bool fill_ends_soon(const struct file *file)
{
    const struct fill *fill = file->fill;

    if (!fill || fill->memory)
        return fill;

    struct rate_limits limits = fill_rate_limits(fill);
    return fill->state != FILL_QUEUED && !fill->status &&
           file_size(file) <= fill->scheduler->io->parallelism.bytes_per_file &&
           !rate_limit_is_set(limits.daemon) && !rate_limit_is_set(limits.warm);
}

void fill_cancel_if_unwanted(struct file *file)
{
    struct fill *fill = file->fill;

    if (fill && file_is_dropped(file))
        fail(fill, -ESTALE);
    else if (fill && !is_wanted(fill))
        fail(fill, -ECANCELED);
}
