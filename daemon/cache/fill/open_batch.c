#include "daemon/cache/fill/open_batch.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/catalog/grant.h"
#include "daemon/cache/fill/fill.h"
#include "daemon/cache/fill/share.h"
#include "daemon/cache/io/probe.h"
#include "daemon/common/alloc.h"
#include "proto/table.h"

enum {
    SMALL_FILE = 256 << 10, /* fetching this much costs about the same as a probe */
    MAX_SHARE_STEPS = 6,
    /*
     * A batch holds its tables until it ends. So it parses only this many bytes of files that do
     * not fit in the cache and must be parsed whole. All batches together keep to a sixteenth of
     * the heap budget, because parsing takes several times as much, but each gets one file. The
     * client is told to ask again for the rest.
     */
    MAX_PARSED_BYTES = 256 << 20,
};

struct open_item {
    struct open_batch *batch;
    const struct file_access *access;
    struct open_result *result;
    struct fill_waiter waiter;
    struct probe probe;
    bool tried_fill;
    unsigned share_steps;
};

static void finish_one(struct open_batch *batch)
{
    if (--batch->unfinished == 0)
        batch->done(batch);
}

static void answer(struct open_item *item, int status)
{
    item->result->status = status;
    item->result->version = item->access->file->at.version;
    /* A file that is answered with its table counts as a miss later, when its rows are read. */
    if (item->tried_fill && item->result->location)
        client_count_miss(item->batch->client);
    finish_one(item->batch);
}

static void step(struct open_item *item);

static void on_woken(struct task *task)
{
    struct open_item *item = container_of(task, struct open_item, waiter.waiter.task);
    int status = item->waiter.waiter.status;

    /* A file for which there is no room or no heap is read through, so that is not a failure. */
    if (status < 0 && status != -ENOSPC && status != -ENOMEM && status != -ECANCELED)
        answer(item, status);
    else
        step(item);
}

static void answer_with_table(struct open_item *item, struct heap_table *table)
{
    item->result->heap_table = table;
    item->result->table = table->table;
    answer(item, 0);
}

static void on_probed(struct probe *probe)
{
    struct open_item *item = container_of(probe, struct open_item, probe);
    struct fill_scheduler *scheduler = item->batch->scheduler;

    if (probe->saved_ns)
        recheck_if_recent(scheduler->rechecks, item->access, probe->saved_ns);
    else if (probe->table && item->tried_fill)
        spill_request(scheduler->spills, item->access, NULL);

    if (probe->table)
        answer_with_table(item, probe->table);
    else if (probe->status == -EFBIG)
        step(item);
    else
        answer(item, probe->status);
}

/* Counts a file that is parsed whole. Returns false if it must be left for the next batch. */
static bool add_parsed_bytes(struct open_batch *batch, uint64_t bytes)
{
    struct io *io = batch->scheduler->io;

    if (batch->parsed_bytes &&
        (batch->parsed_bytes > MAX_PARSED_BYTES || io->batched_bytes + bytes > io->heap.limit / 16))
        return false;
    batch->parsed_bytes += bytes;
    io->batched_bytes += bytes;
    return true;
}

static void begin_probe(struct open_item *item)
{
    struct open_batch *batch = item->batch;
    const struct file *file = item->access->file;
    bool is_whole = item->tried_fill && (file->needs_whole_parse || file_size(file) <= SMALL_FILE);

    if (is_whole && !add_parsed_bytes(batch, MAX(file_size(file), file->table_size))) {
        answer(item, -ESTALE);
        return;
    }
    item->probe =
        (struct probe){.access = item->access, .may_fetch_all = is_whole, .done = on_probed};
    probe_start(batch->scheduler->io, &item->probe);
}

/* If so, sending the table copies the file's data, and the client may never ask for rows. */
static bool holds_rows(const struct table *table)
{
    const struct table_array *arrays = table_at(table, table->arrays);

    return table->array_count && arrays[0].place == TABLE_IN_TABLE;
}

static void step_resident(struct open_item *item, const struct file *file)
{
    const struct open_batch *batch = item->batch;
    struct open_result *result = item->result;
    struct principal *as = item->access->as;
    bool would_map =
        !batch->wants_table && (batch->maps_standalone || !file->segment->storage->standalone);

    if (would_map && grant_allows(file->segment, as)) {
        result->location = cache_segment_locate(file);
        answer(item, 0);
    } else if (would_map && item->share_steps++ < MAX_SHARE_STEPS &&
               share_request(batch->scheduler, file->segment, as, &item->waiter.waiter)) {
        return;
    } else if (batch->mapped_only) {
        answer(item, -ENODATA);
    } else if (batch->no_fill) {
        answer(item, 0);
    } else {
        result->table_segment = segment_ref(file->segment->storage);
        result->table = segment_at(result->table_segment, file_record(file)->table_offset);
        batch->client->copies += holds_rows(result->table);
        answer(item, 0);
    }
}

static bool should_wait_for_fill(const struct open_batch *batch, const struct file *file)
{
    return batch->wants_whole || file_size(file) <= SMALL_FILE || file->needs_whole_parse ||
           fill_ends_soon(file);
}

/* Answers, or starts something after which this is called again. */
static void step(struct open_item *item)
{
    struct open_batch *batch = item->batch;
    const struct file *file = item->access->file;

    if (file_is_dropped(file)) {
        answer(item, -ESTALE);
        return;
    }
    client_touch(batch->client, file->dataset->mark);
    if (file->segment) {
        step_resident(item, file);
    } else if (batch->mapped_only) {
        answer(item, -ENODATA);
    } else if (batch->no_fill) {
        answer(item, 0);
    } else if (!item->tried_fill && should_wait_for_fill(batch, file)) {
        item->tried_fill = true;
        fill_request(batch->scheduler, item->access, &item->waiter);
    } else if (file->table) {
        answer_with_table(item, heap_table_ref(file->table));
    } else {
        begin_probe(item);
    }
}

static void on_found(struct lookup *lookup)
{
    struct open_batch *batch = container_of(lookup, struct open_batch, lookup);

    batch->unfinished = 1;
    for (size_t i = 0; i < batch->count; i++) {
        const struct lookup_result *found = &lookup->results[i];

        batch->results[i] = (struct open_result){.status = found->status, .reason = found->reason};
        if (found->status < 0)
            continue;
        batch->items[i] = (struct open_item){
            .batch = batch,
            .access = &found->access,
            .result = &batch->results[i],
            .waiter = {.waiter.task.done = on_woken, .priority = PRIORITY_URGENT},
        };
        batch->unfinished++;
        step(&batch->items[i]);
    }
    finish_one(batch);
}

void open_batch_start(struct fill_scheduler *scheduler, struct sweeps *sweeps,
                      struct open_batch *batch)
{
    batch->scheduler = scheduler;
    batch->results = alloc_zeroed(batch->count, sizeof *batch->results);
    batch->items = alloc_zeroed(batch->count, sizeof *batch->items);
    batch->lookup = (struct lookup){
        .as = batch->client->principal,
        .paths = batch->paths,
        .count = batch->count,
        .check = batch->must_check,
        .resident_only = batch->mapped_only,
        .done = on_found,
    };
    lookup_start(sweeps, &batch->lookup);
}

void open_batch_clear(struct open_batch *batch)
{
    batch->scheduler->io->batched_bytes -= batch->parsed_bytes;
    lookup_clear(&batch->lookup);
    free(batch->items);
    free(batch->results);
}
