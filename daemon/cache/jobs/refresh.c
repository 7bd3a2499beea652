#include "daemon/cache/jobs/refresh.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/jobs/pin_renewal.h"
#include "daemon/common/alloc.h"

enum { MAX_IN_FLIGHT = 32 };

static const double TIMEOUT_SECONDS = 10;

struct folder_check {
    struct sweep_check check;
    struct refresh *refresh;
    struct folder *folder;
};

static void finish(struct task *task)
{
    struct refresh *refresh = container_of(task, struct refresh, waiter.task);

    refresh->changed = refresh->jobs->catalog->counters.changes - refresh->changes_before;
    free(refresh->folders);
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

static void check_more(struct refresh *refresh)
{
    while (refresh->next < refresh->folder_count && refresh->in_flight < MAX_IN_FLIGHT) {
        struct folder_check *next = &refresh->folders[refresh->next++];

        refresh->in_flight++;
        sweep_folder(refresh->jobs->sweeps, next->folder, TIMEOUT_SECONDS, &next->check);
        folder_unref(next->folder);
    }
    if (!refresh->in_flight)
        on_all_checked(refresh);
}

static void on_checked(struct sweep_check *check)
{
    struct refresh *refresh = container_of(check, struct folder_check, check)->refresh;

    refresh->met_outage |= check->status < 0;
    refresh->in_flight--;
    check_more(refresh);
}

static void add_folder(struct refresh *refresh, struct folder *folder, struct target *target)
{
    uintptr_t address = (uintptr_t)folder;
    bool may_manage = principal_may_manage(refresh->selection->as, folder->principal->identity.uid);

    target->matched += may_manage;
    if (!set_add(&refresh->found_folders, &address, sizeof address))
        return;
    refresh->folders =
        alloc_grow(refresh->folders, refresh->folder_count, sizeof *refresh->folders);
    refresh->folders[refresh->folder_count++] =
        (struct folder_check){{.done = on_checked}, refresh, folder_ref(folder)};
    refresh->checked += may_manage ? folder->name_count : 0;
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
    catalog_begin_refresh(jobs->catalog);
    file_scan_start(&refresh->scan, jobs->catalog, visit, on_visited);
}
