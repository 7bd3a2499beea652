#include "daemon/cache/fill/spill.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/io/fetch.h"
#include "daemon/common/alloc.h"

enum {
    MAX_SPILLS = 32,
    PIECE_SIZE = 4 * DISK_PIECE_ALIGNMENT,
    BUFFER_ALIGNMENT = 4096,
};

struct spill {
    struct list link;
    struct spills *spills;
    struct file_access access;
    struct list waiters;
    bool needs_ram; /* nobody waits for it, so it stops if the file leaves RAM */

    struct disk_copy *copy;
    struct heap_claim claim;
    uint64_t written;
    struct fetch fetch;
    struct disk_write write;
};

static void start_more(struct spills *spills);

void spills_init(struct spills *spills, struct io *io, struct rechecks *rechecks,
                 struct rate_limit *rate_limit)
{
    *spills = (struct spills){.io = io, .rechecks = rechecks, .rate_limit = rate_limit};
    list_init(&spills->queue);
    list_init(&spills->paused);
}

static void finish(struct spill *spill, int status)
{
    struct spills *spills = spill->spills;

    spills->running--;
    spill->access.file->spill = NULL;
    disk_copy_end(spill->copy);
    waiters_wake(spills->io->catalog->inbox, &spill->waiters, status);
    file_access_clear(&spill->access);
    free(spill);
}

static void finish_and_go_on(struct spill *spill, int status)
{
    struct spills *spills = spill->spills;

    finish(spill, status);
    start_more(spills);
}

static struct fill_waiter *waiter_of(const struct spill *spill)
{
    return fill_waiters_fastest(&spill->waiters);
}

static int reason_to_stop(const struct spill *spill)
{
    if (file_is_dropped(spill->access.file))
        return -ESTALE;
    if (spill->needs_ram && !spill->access.file->segment)
        return -ECANCELED;
    return list_is_empty(&spill->waiters) || waiter_of(spill) ? 0 : -ECANCELED;
}

static void next_piece(struct spill *spill);

/* Each piece has its own buffer, so that a paused spill holds no heap. */
static void free_buffer(struct spill *spill)
{
    free(spill->fetch.buffer);
    heap_claim_release(&spill->claim);
}

static void on_written(struct disk_write *write)
{
    struct spill *spill = container_of(write, struct spill, write);

    free_buffer(spill);
    spill->written += write->length;
    if (write->status < 0)
        finish_and_go_on(spill, -ENOSPC);
    else if (spill->written == file_size(spill->access.file))
        finish_and_go_on(spill, 0);
    else
        next_piece(spill);
}

static void on_fetched(struct fetch *fetch)
{
    struct spill *spill = container_of(fetch, struct spill, fetch);
    struct fill_waiter *waiter = waiter_of(spill);

    if (fetch->status < 0)
        free_buffer(spill);
    if (fetch->status == -EHOSTDOWN) {
        list_append(&spill->spills->paused, &spill->link);
    } else if (fetch->status < 0) {
        finish_and_go_on(spill, fetch->status);
    } else {
        if (waiter && waiter->fetched && fetch->came_from_source)
            *waiter->fetched += fetch->length;
        spill->write = (struct disk_write){fetch->buffer, fetch->length, on_written, 0};
        disk_copy_append(spill->copy, &spill->write);
    }
}

static void on_claimed(struct task *task)
{
    struct spill *spill = container_of(task, struct spill, claim.waiter.task);

    if (spill->claim.waiter.status == 0)
        spill->fetch.buffer = aligned_alloc(BUFFER_ALIGNMENT, spill->claim.bytes);
    if (spill->fetch.buffer) {
        fetch_start(spill->spills->io, &spill->fetch);
        return;
    }
    free_buffer(spill);
    finish_and_go_on(spill, -ENOMEM);
}

static void next_piece(struct spill *spill)
{
    struct spills *spills = spill->spills;
    const struct file *file = spill->access.file;
    struct rate_limits limits = {spills->rate_limit,
                                 waiter_of(spill) ? waiter_of(spill)->rate_limit : NULL};
    uint64_t length = MIN(file_size(file) - spill->written, PIECE_SIZE);

    if (file->segment || file->result)
        limits = (struct rate_limits){0};
    if (reason_to_stop(spill) || !rate_limits_are_ready(limits)) {
        list_append(&spills->paused, &spill->link);
        return;
    }
    rate_limits_spend(limits, length);
    spill->fetch = (struct fetch){
        .access = &spill->access,
        .offset = spill->written,
        .length = length,
        .done = on_fetched,
    };
    spill->claim.waiter.task.done = on_claimed;
    heap_claim_request(&spills->io->heap, &spill->claim, roundup(MAX(length, 1), BUFFER_ALIGNMENT),
                       0);
}

static int begin(struct spill *spill)
{
    const struct file_access *access = &spill->access;

    if (reason_to_stop(spill))
        return reason_to_stop(spill);
    spill->copy = disk_copy_begin(access->file->catalog->disk, &access->file->at.version,
                                  access->path, access->as->identity.uid);
    if (!spill->copy)
        return -ENOSPC;
    if (!access->file->segment)
        recheck_if_recent(spill->spills->rechecks, access, clock_wall_ns());
    return 0;
}

static void start_more(struct spills *spills)
{
    struct spill *spill;

    while (spills->running < MAX_SPILLS && (spill = list_pop(&spills->queue, struct spill, link))) {
        int status = begin(spill);

        spills->running++;
        if (status < 0)
            finish(spill, status);
        else
            next_piece(spill);
    }
}

void spill_request(struct spills *spills, const struct file_access *access,
                   struct fill_waiter *waiter)
{
    struct file *file = access->file;
    struct catalog *catalog = file->catalog;

    if (!catalog->disk || disk_has(catalog->disk, &file->at.version)) {
        if (waiter)
            waiter_wake(catalog->inbox, &waiter->waiter, catalog->disk ? 0 : -ENOSPC);
        return;
    }
    if (!file->spill) {
        file->spill = alloc_one(struct spill);
        file->spill->spills = spills;
        file->spill->access = file_access_copy(access);
        file->spill->needs_ram = file->segment;
        list_init(&file->spill->waiters);
        list_append(&spills->queue, &file->spill->link);
    }
    if (waiter) {
        file->spill->needs_ram = false;
        list_append(&file->spill->waiters, &waiter->waiter.task.link);
    }
    start_more(spills);
}

void spills_tick(struct spills *spills)
{
    struct list paused;

    list_init(&paused);
    list_splice(&paused, &spills->paused);
    for (struct spill *spill; (spill = list_pop(&paused, struct spill, link));) {
        if (reason_to_stop(spill))
            finish(spill, reason_to_stop(spill));
        else
            next_piece(spill);
    }
    start_more(spills);
}
