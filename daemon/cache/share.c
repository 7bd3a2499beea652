#include "daemon/cache/share.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/name.h"
#include "daemon/cache/repack.h"
#include "daemon/common/alloc.h"

/* A dataset with many shelves closes one early only if it is this quiet, or they would be tiny. */
enum { FEW_SHELVES = 64 };
static const double QUIET_SECONDS = 1;

static const double DENIAL_SECONDS = 30;

enum grant_state {
    GRANT_CHECKING,
    GRANT_GIVEN,
    GRANT_DENIED,
};

struct grant {
    struct list link;
    struct principal *principal;
    enum grant_state state;
    uint32_t generation;
    double asked_at;

    /* While checking. */
    struct shelf *shelf;
    struct source_resolve resolve;
    char **paths;
    struct file_version *versions;
    size_t learned;
    struct task slice;
    struct list waiters;
};

static struct grant *find(const struct shelf *shelf, const struct principal *principal)
{
    list_for_each (grant, &shelf->grants, struct grant, link)
        if (grant->principal == principal)
            return grant;
    return NULL;
}

bool share_allows(const struct shelf *shelf, const struct principal *principal)
{
    if (shelf->owner == principal)
        return true;

    const struct grant *grant = find(shelf, principal);
    return grant && grant->state == GRANT_GIVEN && grant->generation == principal->generation;
}

static void publish_all(const struct shelf *shelf)
{
    list_for_each (file, &shelf->files, struct file, in_shelf)
        names_publish(file);
}

/* One that is being checked is left to find out for itself. */
static void withdraw(struct shelf *shelf, struct grant *grant)
{
    if (!grant || grant->state == GRANT_CHECKING)
        return;
    list_remove(&grant->link);
    if (grant->state == GRANT_GIVEN)
        publish_all(shelf);
    principal_unref(grant->principal);
    free(grant);
}

void share_revoke(struct shelf *shelf, const struct principal *principal)
{
    withdraw(shelf, find(shelf, principal));
}

void share_revoke_all(struct shelf *shelf)
{
    list_for_each (grant, &shelf->grants, struct grant, link)
        withdraw(shelf, grant);
}

static bool all_were_readable(const struct grant *grant)
{
    for (size_t i = 0; i < grant->resolve.count; i++) {
        const struct source_entry *entry = &grant->resolve.entries[i];

        if (entry->status < 0 || entry->is_unlisted ||
            !file_version_equal(&entry->file.version, &grant->versions[i]))
            return false;
    }
    return true;
}

static void decide(struct grant *grant)
{
    struct shelf *shelf = grant->shelf;
    struct cache *cache = grant->principal->cache;
    bool is_outdated = shelf->dead_count || grant->asked_at < cache->refreshed_at;

    grant->state = !is_outdated && all_were_readable(grant) ? GRANT_GIVEN : GRANT_DENIED;
    for (size_t i = 0; i < grant->resolve.count; i++)
        free(grant->paths[i]);
    free(grant->paths);
    free(grant->versions);
    source_entries_free(grant->resolve.entries, grant->resolve.count);
    waiters_wake(cache->inbox, &grant->waiters, 0);
    if (grant->state == GRANT_GIVEN)
        publish_all(shelf);
    if (is_outdated)
        withdraw(shelf, grant);
    shelf_unref(shelf);
}

/* Each record becomes a name of the principal's, so that the sweep notices access being lost. */
static void learn_slice(struct task *task)
{
    struct grant *grant = container_of(task, struct grant, slice);
    size_t end = MIN(grant->learned + SLICE, grant->resolve.count);

    for (size_t i = grant->learned; i < end; i++)
        name_learn(grant->principal, grant->paths[i], &grant->resolve.entries[i], grant->asked_at,
                   NULL);
    grant->learned = end;
    if (end < grant->resolve.count)
        inbox_post(grant->principal->cache->inbox, task);
    else
        decide(grant);
}

static void on_resolved(struct source_resolve *resolve)
{
    learn_slice(&container_of(resolve, struct grant, resolve)->slice);
}

static struct grant *begin_check(struct shelf *shelf, struct principal *principal)
{
    struct grant *grant = alloc_one(struct grant);
    size_t count = 0;

    grant->principal = principal_ref(principal);
    grant->generation = principal->generation;
    grant->asked_at = clock_now();
    grant->shelf = shelf_ref(shelf);
    grant->slice.done = learn_slice;
    grant->paths = alloc_zeroed(shelf->record_count, sizeof(char *));
    grant->versions = alloc_zeroed(shelf->record_count, sizeof *grant->versions);
    list_for_each (file, &shelf->files, struct file, in_shelf) {
        grant->versions[count] = file->at.version;
        grant->paths[count++] = alloc_string(file->path);
    }
    list_init(&grant->waiters);
    list_append(&shelf->grants, &grant->link);
    grant->resolve = (struct source_resolve){
        .as = &principal->identity,
        .paths = (const char *const *)grant->paths,
        .count = count,
        .check_names = true, /* a record holds its path */
        .timeout = PATIENCE_SHORT,
        .done = on_resolved,
    };
    sources_resolve(principal->cache->sources, &grant->resolve);
    return grant;
}

static bool is_quiet(const struct shelf *shelf)
{
    return !shelf->fills && (!shelf->is_open || shelf->dataset->shelf_count < FEW_SHELVES ||
                             clock_now() - shelf->filled_at > QUIET_SECONDS);
}

bool share_request(struct shelf *shelf, struct principal *principal, struct waiter *waiter)
{
    struct grant *grant = find(shelf, principal);

    if (grant && grant->state == GRANT_DENIED && grant->generation == principal->generation &&
        clock_now() - grant->asked_at < DENIAL_SECONDS)
        return false;
    if (!grant || grant->state != GRANT_CHECKING) {
        withdraw(shelf, grant);
        if (!is_quiet(shelf))
            return false;
        shelf_close(shelf);
        if (shelf->dead_count) {
            repack_request(shelf);
            repack_wait(principal->cache, waiter);
            return true;
        }
        grant = begin_check(shelf, principal);
    }
    list_append(&grant->waiters, &waiter->task.link);
    return true;
}
