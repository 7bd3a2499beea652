/* Checks, for every principal, each folder that may hold a name for something under the targets. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/freshness/recheck.h"
#include "daemon/cache/freshness/sweep.h"
#include "daemon/cache/jobs/pin.h"
#include "daemon/common/alloc.h"
#include "daemon/server/command.h"

enum { MAX_IN_FLIGHT = 32 };

static const double PATIENCE = 10;

struct refresh {
    struct command *command;
    struct folder_check {
        struct sweep_check check;
        struct refresh *refresh;
        struct folder *folder;
    } *folders;
    size_t count;
    size_t next;
    size_t in_flight;
    bool met_outage;
    uint64_t checked;
    uint64_t changes_before;
    struct waiter rechecks;
};

static void reply(struct task *task)
{
    struct refresh *refresh = container_of(task, struct refresh, rechecks.task);
    struct command *command = refresh->command;
    json_t *result = json_build("{}");

    if (refresh->met_outage)
        failures_add(&command->failures, target_label(command->selection.targets), -EHOSTDOWN,
                     "the source is not answering, so cached files could not be checked");
    else if (!command->cache->stopping)
        pins_renew(&command->selection);
    json_put_count(result, "checked", refresh->checked);
    json_put_count(result, "changed", command->cache->counters.changes - refresh->changes_before);
    command_report(command, result);
    free(refresh->folders);
    free(refresh);
}

static void check_more(struct refresh *refresh)
{
    for (; refresh->next < refresh->count && refresh->in_flight < MAX_IN_FLIGHT; refresh->next++) {
        struct folder_check *next = &refresh->folders[refresh->next];

        refresh->in_flight++;
        sweep_folder(next->folder, PATIENCE, &next->check);
        folder_unref(next->folder);
    }
    if (refresh->in_flight)
        return;
    refresh->rechecks.task.done = reply;
    if (refresh->met_outage)
        reply(&refresh->rechecks.task);
    else
        rechecks_run_all(refresh->command->cache, &refresh->rechecks);
}

static void on_checked(struct sweep_check *check)
{
    struct refresh *refresh = container_of(check, struct folder_check, check)->refresh;

    refresh->met_outage |= check->status < 0;
    refresh->in_flight--;
    check_more(refresh);
}

static bool is_concerned(const struct command *command, const struct folder *folder)
{
    struct target *target = selection_match_path(&command->selection, folder->path);

    list_for_each (name, &folder->names, struct name, in_folder) {
        if (target)
            break;
        target = selection_match_file(&command->selection, name->file);
    }
    if (target && principal_may_manage(command->as, folder->principal->identity.uid))
        target->matched++;
    return target;
}

static void add_folders(struct refresh *refresh, const struct principal *principal)
{
    list_for_each (folder, &principal->folders, struct folder, in_principal) {
        if (!is_concerned(refresh->command, folder))
            continue;
        refresh->folders = alloc_grow(refresh->folders, refresh->count, sizeof *refresh->folders);
        refresh->folders[refresh->count++] =
            (struct folder_check){{.done = on_checked}, refresh, folder_ref(folder)};
        if (principal_may_manage(refresh->command->as, principal->identity.uid))
            refresh->checked += folder->name_count;
    }
}

void verb_refresh(struct command *command)
{
    struct refresh *refresh = alloc_one(struct refresh);
    struct cache *cache = command->cache;

    refresh->command = command;
    refresh->changes_before = cache->counters.changes;
    cache->refreshed_at = clock_now();
    list_for_each (principal, &cache->principals, struct principal, link)
        add_folders(refresh, principal);
    check_more(refresh);
}
