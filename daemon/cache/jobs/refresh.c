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
    struct refresh *refresh = container_of(task, struct refresh, rechecks.task);
    const struct catalog *catalog = refresh->jobs->catalog;

    if (refresh->met_outage)
        failures_add(refresh->failures, target_label(refresh->selection->targets), -EHOSTDOWN,
                     "the source is not answering, so cached files could not be checked");
    else if (!catalog->stopping)
        pin_renewal_refresh(refresh->jobs, refresh->selection);
    refresh->changed = catalog->counters.changes - refresh->changes_before;
    free(refresh->folders);
    refresh->done(refresh);
}

static void check_more(struct refresh *refresh)
{
    while (refresh->next < refresh->folder_count && refresh->in_flight < MAX_IN_FLIGHT) {
        struct folder_check *next = &refresh->folders[refresh->next++];

        refresh->in_flight++;
        sweep_folder(refresh->jobs->sweeps, next->folder, TIMEOUT_SECONDS, &next->check);
        folder_unref(next->folder);
    }
    if (refresh->in_flight)
        return;
    refresh->rechecks.task.done = finish;
    if (refresh->met_outage)
        finish(&refresh->rechecks.task);
    else
        rechecks_run_all(refresh->jobs->scheduler->rechecks, &refresh->rechecks);
}

static void on_checked(struct sweep_check *check)
{
    struct refresh *refresh = container_of(check, struct folder_check, check)->refresh;

    refresh->met_outage |= check->status < 0;
    refresh->in_flight--;
    check_more(refresh);
}

static struct target *match_folder(const struct selection *selection, const struct folder *folder)
{
    struct target *target = selection_match_path(selection, folder->path);

    list_for_each (name, &folder->names, struct name, in_folder) {
        if (target)
            break;
        target = selection_match_file(selection, name->file);
    }
    return target;
}

static void add_folder(struct refresh *refresh, struct folder *folder, struct target *target)
{
    refresh->folders =
        alloc_grow(refresh->folders, refresh->folder_count, sizeof *refresh->folders);
    refresh->folders[refresh->folder_count++] =
        (struct folder_check){{.done = on_checked}, refresh, folder_ref(folder)};
    if (principal_may_manage(refresh->selection->as, folder->principal->identity.uid)) {
        target->matched++;
        refresh->checked += folder->name_count;
    }
}

void refresh_start(struct jobs *jobs, struct refresh *refresh)
{
    refresh->jobs = jobs;
    refresh->changes_before = jobs->catalog->counters.changes;
    catalog_begin_refresh(jobs->catalog);
    list_for_each (principal, &jobs->catalog->principals, struct principal, link) {
        list_for_each (folder, &principal->folders, struct folder, in_principal) {
            struct target *target = match_folder(refresh->selection, folder);

            if (target)
                add_folder(refresh, folder, target);
        }
    }
    check_more(refresh);
}
