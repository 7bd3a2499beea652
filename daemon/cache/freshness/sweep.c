#include "daemon/cache/freshness/sweep.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/common/alloc.h"

enum {
    MAX_SWEEPS = 32,
    LISTING_THRESHOLD = 64, /* fewer names are quicker looked up than listed */
    LOOKUP_BATCH = 1024,
};

static const double IDLE_SECONDS = 600;

struct sweep {
    struct folder *folder;
    struct sweep_check *check;
    double asked_at;
    double patience;
    struct task slice;
    struct source_list list;
    size_t position;
    struct source_resolve resolve;
    char *paths[LOOKUP_BATCH];
};

static struct cache *cache_of(const struct folder *folder)
{
    return folder->principal->cache;
}

static void schedule(struct folder *folder)
{
    folder->due_at = clock_now() + cache_of(folder)->settings->revalidate / 2;
    list_remove(&folder->in_sweep);
    list_append(&cache_of(folder)->sweep_queue, &folder->in_sweep);
}

void sweep_add_folder(struct folder *folder, double checked_at)
{
    if (!list_is_empty(&folder->in_sweep))
        return;
    folder->checked_at = checked_at;
    schedule(folder);
}

static void finish(struct sweep *sweep, int status)
{
    struct folder *folder = sweep->folder;
    struct cache *cache = cache_of(folder);

    if (status == 0)
        folder->checked_at = MAX(folder->checked_at, sweep->asked_at);
    folder->checks--;
    cache->sweep_count--;
    if (sweep->check) {
        sweep->check->status = status;
        sweep->check->done(sweep->check);
    }
    folder_unref(folder);
    free(sweep);
    sweep_tick(cache);
}

static void look_up_unconfirmed(struct task *task);

static void on_resolved(struct source_resolve *resolve)
{
    struct sweep *sweep = container_of(resolve, struct sweep, resolve);
    struct principal *principal = sweep->folder->principal;
    int status = 0;

    for (size_t i = 0; i < resolve->count; i++) {
        struct source_entry *entry = &resolve->entries[i];

        /* A name that was evicted meanwhile stays away. */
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
        look_up_unconfirmed(&sweep->slice);
}

/* Each answer removes its name or moves it to the back, so the front is what is left to do. */
static void look_up_unconfirmed(struct task *task)
{
    struct sweep *sweep = container_of(task, struct sweep, slice);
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
        .timeout = sweep->patience,
        .done = on_resolved,
    };
    sources_resolve(cache_of(sweep->folder)->sources, &sweep->resolve);
}

static void confirm_listed(struct task *task)
{
    struct sweep *sweep = container_of(task, struct sweep, slice);
    struct folder *folder = sweep->folder;
    size_t end = MIN(sweep->position + SLICE, sweep->list.count);

    for (; sweep->position < end; sweep->position++) {
        struct source_entry *entry = &sweep->list.entries[sweep->position];

        name_confirm_listed(folder->principal, folder->path, entry, sweep->asked_at);
        source_entry_clear(entry);
    }
    if (end == sweep->list.count) {
        free(sweep->list.entries);
        task->done = look_up_unconfirmed;
    }
    inbox_post(cache_of(folder)->inbox, task);
}

/* A directory that may be searched but not listed simply confirms nothing. */
static void on_listed(struct source_list *list)
{
    struct sweep *sweep = container_of(list, struct sweep, list);

    if (list->error.code == 0)
        sweep->folder->listed_count = list->count;
    sweep->slice.done = confirm_listed;
    confirm_listed(&sweep->slice);
}

void sweep_folder(struct folder *folder, double patience, struct sweep_check *check)
{
    struct sweep *sweep = alloc_one(struct sweep);
    struct cache *cache = cache_of(folder);

    sweep->folder = folder_ref(folder);
    sweep->check = check;
    sweep->patience = patience;
    sweep->asked_at = clock_now();
    folder->checks++;
    cache->sweep_count++;
    if (folder->name_count < LISTING_THRESHOLD) {
        sweep->slice.done = look_up_unconfirmed;
        inbox_post(cache->inbox, &sweep->slice);
        return;
    }
    sweep->list = (struct source_list){
        .as = &folder->principal->identity,
        .path = folder->path,
        .timeout = patience,
        .done = on_listed,
    };
    sources_list(cache->sources, &sweep->list);
}

void sweep_folder_if_large(struct folder *folder)
{
    if (folder->name_count >= LISTING_THRESHOLD && !folder->checks &&
        principal_is_swept(folder->principal))
        sweep_folder(folder, TIMEOUT_SHORT, NULL);
}

static bool is_being_read(const struct folder *folder)
{
    const struct name *name = list_first(&folder->names, struct name, in_folder);

    return name && dataset_idle_seconds(name->file->dataset) < IDLE_SECONDS;
}

void sweep_tick(struct cache *cache)
{
    double now = clock_now();

    while (cache->settings->revalidate > 0 && cache->sweep_count < MAX_SWEEPS) {
        struct folder *folder = list_first(&cache->sweep_queue, struct folder, in_sweep);

        if (!folder || folder->due_at >= now)
            return;
        list_remove(&folder->in_sweep);
        if (!folder->principal->sessions)
            continue;
        if (is_being_read(folder)) {
            schedule(folder);
            if (!folder->checks)
                sweep_folder(folder, TIMEOUT_SHORT, NULL);
        } else {
            list_for_each (name, &folder->names, struct name, in_folder)
                name_distrust(name);
        }
    }
}

double sweep_age(const struct cache *cache)
{
    double now = clock_now();
    double oldest = now;

    list_for_each (folder, &cache->sweep_queue, struct folder, in_sweep)
        if (folder->principal->sessions)
            oldest = MIN(oldest, folder->checked_at);
    return now - oldest;
}
