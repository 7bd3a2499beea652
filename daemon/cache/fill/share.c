#include "daemon/cache/fill/share.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/catalog/name.h"
#include "daemon/cache/fill/repack.h"
#include "daemon/common/alloc.h"

/* A dataset with many segments closes one early only if it is this quiet, or they would be tiny. */
enum { FEW_SEGMENTS = 64 };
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
    struct cache_segment *segment;
    struct source_resolve resolve;
    char **paths;
    struct file_version *versions;
    size_t learned;
    struct task slice;
    struct list waiters;
};

static struct grant *find(const struct cache_segment *segment, const struct principal *principal)
{
    list_for_each (grant, &segment->grants, struct grant, link)
        if (grant->principal == principal)
            return grant;
    return NULL;
}

bool share_allows(const struct cache_segment *segment, const struct principal *principal)
{
    if (segment->owner == principal)
        return true;

    const struct grant *grant = find(segment, principal);
    return grant && grant->state == GRANT_GIVEN && grant->generation == principal->generation;
}

static void publish_all(const struct cache_segment *segment)
{
    list_for_each (file, &segment->files, struct file, in_segment)
        names_publish(file);
}

/* One that is being checked is left to find out for itself. */
static void withdraw(struct cache_segment *segment, struct grant *grant)
{
    if (!grant || grant->state == GRANT_CHECKING)
        return;
    list_remove(&grant->link);
    if (grant->state == GRANT_GIVEN)
        publish_all(segment);
    principal_unref(grant->principal);
    free(grant);
}

void share_revoke(struct cache_segment *segment, const struct principal *principal)
{
    withdraw(segment, find(segment, principal));
}

void share_revoke_all(struct cache_segment *segment)
{
    list_for_each (grant, &segment->grants, struct grant, link)
        withdraw(segment, grant);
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
    struct cache_segment *segment = grant->segment;
    struct cache *cache = grant->principal->cache;
    bool is_outdated = segment->dead_count || grant->asked_at < cache->refreshed_at;

    grant->state = !is_outdated && all_were_readable(grant) ? GRANT_GIVEN : GRANT_DENIED;
    for (size_t i = 0; i < grant->resolve.count; i++)
        free(grant->paths[i]);
    free(grant->paths);
    free(grant->versions);
    source_entries_free(grant->resolve.entries, grant->resolve.count);
    waiters_wake(cache->inbox, &grant->waiters, 0);
    if (grant->state == GRANT_GIVEN)
        publish_all(segment);
    if (is_outdated)
        withdraw(segment, grant);
    cache_segment_unref(segment);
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

static struct grant *begin_check(struct cache_segment *segment, struct principal *principal)
{
    struct grant *grant = alloc_one(struct grant);
    size_t count = 0;

    grant->principal = principal_ref(principal);
    grant->generation = principal->generation;
    grant->asked_at = clock_now();
    grant->segment = cache_segment_ref(segment);
    grant->slice.done = learn_slice;
    grant->paths = alloc_zeroed(segment->record_count, sizeof(char *));
    grant->versions = alloc_zeroed(segment->record_count, sizeof *grant->versions);
    list_for_each (file, &segment->files, struct file, in_segment) {
        grant->versions[count] = file->at.version;
        grant->paths[count++] = alloc_string(file->path);
    }
    list_init(&grant->waiters);
    list_append(&segment->grants, &grant->link);
    grant->resolve = (struct source_resolve){
        .as = &principal->identity,
        .paths = (const char *const *)grant->paths,
        .count = count,
        .check_names = true, /* a record holds its path */
        .timeout = TIMEOUT_SHORT,
        .done = on_resolved,
    };
    sources_resolve(principal->cache->sources, &grant->resolve);
    return grant;
}

static bool is_quiet(const struct cache_segment *segment)
{
    return !segment->fills &&
           (!segment->is_open || segment->dataset->segment_count < FEW_SEGMENTS ||
            clock_now() - segment->filled_at > QUIET_SECONDS);
}

bool share_request(struct cache_segment *segment, struct principal *principal,
                   struct waiter *waiter)
{
    struct grant *grant = find(segment, principal);

    if (grant && grant->state == GRANT_DENIED && grant->generation == principal->generation &&
        clock_now() - grant->asked_at < DENIAL_SECONDS)
        return false;
    if (!grant || grant->state != GRANT_CHECKING) {
        withdraw(segment, grant);
        if (!is_quiet(segment))
            return false;
        cache_segment_close(segment);
        if (segment->dead_count) {
            repack_request(segment);
            repack_wait(principal->cache, waiter);
            return true;
        }
        grant = begin_check(segment, principal);
    }
    list_append(&grant->waiters, &waiter->task.link);
    return true;
}
