#include "daemon/cache/freshness/sweep.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/base/sliced_loop.h"
#include "daemon/common/alloc.h"

enum {
    MAX_SWEEPS = 32,
    LISTING_THRESHOLD = 64, /* for fewer names, lookups are quicker than a listing */
    LOOKUP_BATCH = 1024,
};

static const double IDLE_SECONDS = 600;

struct sweep {
    struct sweeps *sweeps;
    struct folder *folder;
    struct sweep_check *check;
    double asked_at;
    double timeout;
    struct sliced_loop listed;
    struct source_list list;

    struct source_resolve resolve;
    char *paths[LOOKUP_BATCH];
};

void sweeps_init(struct sweeps *sweeps, struct catalog *catalog)
{
    *sweeps = (struct sweeps){.catalog = catalog};
    list_init(&sweeps->schedule);
}

static double next_due_at(const struct sweeps *sweeps)
{
    return clock_now() + sweeps->catalog->settings->revalidate / 2;
}

void sweeps_reschedule(struct sweeps *sweeps)
{
    double latest = next_due_at(sweeps);

    list_for_each (folder, &sweeps->schedule, struct folder, in_sweep)
        folder->due_at = MIN(folder->due_at, latest);
}

static void schedule(struct sweeps *sweeps, struct folder *folder)
{
    folder->due_at = next_due_at(sweeps);
    list_remove(&folder->in_sweep);
    list_append(&sweeps->schedule, &folder->in_sweep);
}

void sweep_add_folder(struct sweeps *sweeps, struct folder *folder, double checked_at)
{
    if (!list_is_empty(&folder->in_sweep))
        return;
    folder->checked_at = checked_at;
    schedule(sweeps, folder);
}

static void finish(struct sweep *sweep, int status)
{
    struct folder *folder = sweep->folder;
    struct sweeps *sweeps = sweep->sweeps;

    if (status == 0)
        folder->checked_at = MAX(folder->checked_at, sweep->asked_at);
    folder->checks--;
    sweeps->running--;
    if (sweep->check) {
        sweep->check->status = status;
        sweep->check->done(sweep->check);
    }
    folder_unref(folder);
    free(sweep);
    sweeps_tick(sweeps);
}

static void look_up_unconfirmed(struct sweep *sweep);

static void on_resolved(struct source_resolve *resolve)
{
    struct sweep *sweep = container_of(resolve, struct sweep, resolve);
    struct principal *principal = sweep->folder->principal;
    int status = 0;

    for (size_t i = 0; i < resolve->count; i++) {
        struct source_entry *entry = &resolve->entries[i];

        /* Do not bring back a name that was evicted during the lookup. */
        if (name_find(principal, sweep->paths[i]))
            name_learn(principal, sweep->paths[i], entry, sweep->asked_at, NULL);
        if (entry->status == -EHOSTDOWN || entry->status == -ECANCELED)
            status = -EHOSTDOWN;
        free(sweep->paths[i]);
    }
    source_entries_free(resolve->entries, resolve->count);
    if (status < 0)
        finish(sweep, status);
    else
        look_up_unconfirmed(sweep);
}

/* Each answer removes its name or moves it to the back. So the unchecked names are in front. */
static void look_up_unconfirmed(struct sweep *sweep)
{

    size_t count = 0;

    list_for_each (name, &sweep->folder->names, struct name, in_folder) {
        if (name->checked_at >= sweep->asked_at || count == LOOKUP_BATCH)
            break;
        sweep->paths[count++] = alloc_string(name->path);
    }
    if (!count) {
        finish(sweep, 0);
        return;
    }
    sweep->resolve = (struct source_resolve){
        .as = &sweep->folder->principal->identity,
        .paths = (const char *const *)sweep->paths,
        .count = count,
        .timeout = sweep->timeout,
        .done = on_resolved,
    };
    sources_resolve(sweep->sweeps->catalog->sources, &sweep->resolve);
}

static void confirm_listed(struct sliced_loop *loop, size_t index)
{
    struct sweep *sweep = container_of(loop, struct sweep, listed);
    struct source_entry *entry = &sweep->list.entries[index];

    name_confirm_listed(sweep->folder->principal, sweep->folder->path, entry, sweep->asked_at);
    source_entry_clear(entry);
}

static void on_confirmed(struct sliced_loop *loop)
{
    struct sweep *sweep = container_of(loop, struct sweep, listed);

    free(sweep->list.entries);
    look_up_unconfirmed(sweep);
}

static void confirm_listing(struct sweep *sweep)
{
    sliced_loop_start(&sweep->listed, sweep->sweeps->catalog->inbox, sweep->list.count,
                      confirm_listed, on_confirmed);
}

/* If the listing failed it has no entries, and every name is looked up instead. */
static void on_listed(struct source_list *list)
{
    struct sweep *sweep = container_of(list, struct sweep, list);

    if (list->error.code == 0)
        sweep->folder->listed_count = list->count;
    confirm_listing(sweep);
}

void sweep_folder(struct sweeps *sweeps, struct folder *folder, double timeout,
                  struct sweep_check *check)
{
    struct sweep *sweep = alloc_one(struct sweep);

    sweep->sweeps = sweeps;
    sweep->folder = folder_ref(folder);
    sweep->check = check;
    sweep->timeout = timeout;
    sweep->asked_at = clock_now();
    folder->checks++;
    sweeps->running++;
    if (folder->name_count < LISTING_THRESHOLD) {
        confirm_listing(sweep); /* the listing is empty, so every name is looked up */
        return;
    }
    sweep->list = (struct source_list){
        .as = &folder->principal->identity,
        .path = folder->path,
        .timeout = timeout,
        .done = on_listed,
    };
    sources_list(sweeps->catalog->sources, &sweep->list);
}

void sweep_folder_if_large(struct sweeps *sweeps, struct folder *folder)
{
    if (folder->name_count >= LISTING_THRESHOLD && !folder->checks &&
        principal_is_swept(folder->principal))
        sweep_folder(sweeps, folder, TIMEOUT_SHORT, NULL);
}

static bool is_being_read(const struct folder *folder)
{
    const struct name *name = list_first(&folder->names, struct name, in_folder);

    return name && dataset_unneeded_seconds(name->file->dataset) < IDLE_SECONDS;
}

void sweeps_tick(struct sweeps *sweeps)
{
    double now = clock_now();

    while (sweeps->catalog->settings->revalidate > 0 && sweeps->running < MAX_SWEEPS) {
        struct folder *folder = list_first(&sweeps->schedule, struct folder, in_sweep);

        if (!folder || folder->due_at >= now)
            return;
        list_remove(&folder->in_sweep);
        if (!folder->principal->sessions)
            continue;
        if (is_being_read(folder)) {
            schedule(sweeps, folder);
            if (!folder->checks)
                sweep_folder(sweeps, folder, TIMEOUT_SHORT, NULL);
        } else {
            list_for_each (name, &folder->names, struct name, in_folder)
                name_distrust(name);
        }
    }
}

double sweeps_age(const struct sweeps *sweeps)
{
    double now = clock_now();
    double oldest = now;

    list_for_each (folder, &sweeps->schedule, struct folder, in_sweep)
        if (folder->principal->sessions)
            oldest = MIN(oldest, folder->checked_at);
    return now - oldest;
}
