#include "daemon/cache/fill/read_batch.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/fill/fill.h"
#include "daemon/cache/fill/share.h"
#include "proto/buffer.h"

static void fill_files(const struct read_batch *batch)
{
    for (size_t i = 0; i < batch->path_count && !batch->no_fill; i++)
        if (batch->lookup.results[i].status == 0)
            fill_in_background(batch->scheduler, &batch->lookup.results[i].access);
}

static void finish_one(struct read_batch *batch)
{
    if (--batch->unfinished == 0)
        batch->done(batch);
}

static void finish_range(struct read_range *range, int status)
{
    range->status = status;
    finish_one(range->batch);
}

static void on_fetched(struct fetch *fetch)
{
    finish_range(container_of(fetch, struct read_range, fetch), fetch->status);
}

static void on_filled(struct task *task)
{
    struct read_range *range = container_of(task, struct read_range, waiter.waiter.task);

    if (range->waiter.waiter.status == -EHOSTDOWN)
        finish_range(range, -EHOSTDOWN);
    else
        fetch_start(range->batch->scheduler->io, &range->fetch);
}

static int check_range(const struct read_range *range, const struct lookup_result *found)
{
    /* After -ESTALE the client opens the file again, and that reply explains the real error. */
    if (found->status < 0)
        return found->status == -EHOSTDOWN ? -EHOSTDOWN : -ESTALE;
    if (file_is_dropped(found->access.file) ||
        !file_version_equal(&found->access.file->at.version, &range->version))
        return -ESTALE;
    if (range->offset > range->version.size || range->length > range->version.size - range->offset)
        return -ERANGE;
    return 0;
}

static void start_range(struct read_batch *batch, struct read_range *range, uint64_t position)
{
    const struct lookup_result *found = &batch->lookup.results[range->path];

    range->status = batch->buffer ? check_range(range, found) : -ENOMEM;
    if (range->status < 0)
        return;

    const struct file *file = found->access.file;
    batch->unfinished++;
    client_touch(batch->client, file->dataset->mark);
    range->batch = batch;
    range->bytes = batch->buffer + position;
    range->fetch = (struct fetch){
        .access = &found->access,
        .offset = range->offset,
        .length = range->length,
        .buffer = batch->buffer + position,
        .priority = PRIORITY_URGENT,
        .uses_page_cache = true,
        .done = on_fetched,
    };
    if (fill_ends_soon(file)) {
        range->waiter =
            (struct fill_waiter){.waiter.task.done = on_filled, .priority = PRIORITY_URGENT};
        fill_request(batch->scheduler, &found->access, &range->waiter);
    } else {
        fetch_start(batch->scheduler->io, &range->fetch);
    }
}

static void on_buffer_granted(struct task *task)
{
    struct read_batch *batch = container_of(task, struct read_batch, claim.waiter.task);
    uint64_t position = 0;

    batch->buffer = batch->claim.waiter.status == 0 ? buffer_allocate(batch->claim.bytes) : NULL;
    batch->unfinished = 1;
    for (size_t i = 0; i < batch->range_count; i++) {
        start_range(batch, &batch->ranges[i], position);
        position += batch->ranges[i].length;
    }
    /*
     * The fills of many files would compete with these ranges for the network, so they start after
     * the reply. The fill of a single file starts now, so that other readers of it can wait for it.
     */
    if (batch->path_count == 1)
        fill_files(batch);
    finish_one(batch);
}

static void on_found(struct lookup *lookup)
{
    struct read_batch *batch = container_of(lookup, struct read_batch, lookup);
    uint64_t bytes = 0;

    for (size_t i = 0; i < batch->path_count; i++) {
        client_count_miss(batch->client);
        if (lookup->results[i].status == 0)
            share_note_read(batch->scheduler, batch->client, lookup->results[i].access.file);
    }
    for (size_t i = 0; i < batch->range_count; i++)
        bytes += batch->ranges[i].length;
    batch->claim.waiter.task.done = on_buffer_granted;
    heap_claim_request(&batch->scheduler->io->heap, &batch->claim, bytes, 0);
}

void read_batch_start(struct fill_scheduler *scheduler, struct sweeps *sweeps,
                      struct read_batch *batch)
{
    batch->scheduler = scheduler;
    batch->lookup = (struct lookup){
        .as = batch->client->principal,
        .paths = batch->paths,
        .count = batch->path_count,
        .done = on_found,
    };
    lookup_start(sweeps, &batch->lookup);
}

void read_batch_clear(struct read_batch *batch)
{
    fill_files(batch);
    lookup_clear(&batch->lookup);
    free(batch->buffer);
    heap_claim_release(&batch->claim);
}
