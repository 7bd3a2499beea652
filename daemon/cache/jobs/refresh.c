#include "daemon/cache/jobs/refresh.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/freshness/folder_batch.h"
#include "daemon/cache/jobs/pin_renewal.h"
#include "daemon/common/alloc.h"

enum { MAX_IN_FLIGHT = 32 };

static const double TIMEOUT_SECONDS = 10;

struct refresh_batch {
    struct folder_batch folders;
    struct refresh *refresh;
    struct list link;
};

static void finish(struct task *task)
{
    struct refresh *refresh = container_of(task, struct refresh, waiter.task);

    refresh->changed = refresh->jobs->catalog->counters.changes - refresh->changes_before;
    refresh->done(refresh);
}

static void renew_pins(struct task *task)
{
    struct refresh *refresh = container_of(task, struct refresh, waiter.task);

    refresh->waiter.task.done = finish;
    pin_renewal_refresh(refresh->jobs, refresh->selection, &refresh->waiter);
}

static void on_all_checked(struct refresh *refresh)
{
    if (refresh->met_outage) {
        failures_add(refresh->failures, target_label(refresh->selection->targets), -EHOSTDOWN,
                     "the source is not answering, so cached files could not be checked");
        finish(&refresh->waiter.task);
        return;
    }
    refresh->waiter.task.done = renew_pins;
    rechecks_run_all(refresh->jobs->scheduler->rechecks, &refresh->waiter);
}

static struct refresh_batch *take_batch(struct refresh *refresh)
{
    struct refresh_batch *full = list_pop(&refresh->full_batches, struct refresh_batch, link);

    return full ? full : list_pop(&refresh->open_batches, struct refresh_batch, link);
}

static void check_more(struct refresh *refresh)
{
    struct refresh_batch *batch;

    while (refresh->in_flight < MAX_IN_FLIGHT && (batch = take_batch(refresh))) {
        refresh->in_flight++;
        folder_batch_start(&batch->folders, refresh->jobs->sweeps, TIMEOUT_SECONDS);
    }
    if (!refresh->in_flight)
        on_all_checked(refresh);
}

static void on_checked(struct sweep_check *check)
{
    struct refresh_batch *batch = container_of(check, struct refresh_batch, folders.check);
    struct refresh *refresh = batch->refresh;

    refresh->met_outage |= check->status < 0;
    refresh->in_flight--;
    free(batch);
    check_more(refresh);
}

/* Returns the batch that the folder has joined. */
static struct refresh_batch *join_batch(struct refresh *refresh, struct folder *folder)
{
    list_for_each (batch, &refresh->open_batches, struct refresh_batch, link)
        if (folder_batch_add(&batch->folders, folder))
            return batch;

    struct refresh_batch *batch = alloc_one(struct refresh_batch);
    batch->folders.check.done = on_checked;
    batch->refresh = refresh;
    list_append(&refresh->open_batches, &batch->link);
    folder_batch_add(&batch->folders, folder);
    return batch;
}

static void add_folder(struct refresh *refresh, struct folder *folder, struct target *target)
{
    uintptr_t address = (uintptr_t)folder;
    bool may_manage = principal_may_manage(refresh->selection->as, folder->principal->identity.uid);

    target->matched += may_manage;
    if (!set_add(&refresh->found_folders, &address, sizeof address))
        return;
    refresh->checked += may_manage ? folder->name_count : 0;

    struct refresh_batch *batch = join_batch(refresh, folder);
    if (folder_batch_is_full(&batch->folders)) {
        list_remove(&batch->link);
        list_append(&refresh->full_batches, &batch->link);
    }
}

static void visit(struct file_scan *scan, struct file *file)
{
    struct refresh *refresh = container_of(scan, struct refresh, scan);
    struct target *target = selection_match_file(refresh->selection, file);

    if (target)
        list_for_each (name, &file->names, struct name, in_file)
            add_folder(refresh, name->folder, target);
}

static void on_visited(struct file_scan *scan)
{
    struct refresh *refresh = container_of(scan, struct refresh, scan);

    set_clear(&refresh->found_folders);
    check_more(refresh);
}

void refresh_start(struct jobs *jobs, struct refresh *refresh)
{
    refresh->jobs = jobs;
    refresh->changes_before = jobs->catalog->counters.changes;
    list_init(&refresh->open_batches);
    list_init(&refresh->full_batches);
    catalog_begin_refresh(jobs->catalog);
    file_scan_start(&refresh->scan, jobs->catalog, visit, on_visited);
}
