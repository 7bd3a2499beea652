#include "daemon/cache/freshness/recheck.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/io/compare.h"
#include "daemon/common/alloc.h"

enum {
    FRESH_SECONDS = 2,
    MAX_IN_FLIGHT = 16,
};

struct recheck {
    struct list link;
    double due_at; /* 0 when someone is waiting */
    int64_t compared_ns;
    struct compare compare;
};

static void enqueue(const struct file_access *access)
{
    struct cache *cache = access->as->cache;

    if (access->file->awaits_recheck)
        return;

    struct recheck *recheck = alloc_one(struct recheck);
    access->file->awaits_recheck = true;
    recheck->compare.access = file_access_copy(access);
    recheck->due_at = clock_now() + MAX(cache->settings->revalidate / 2, FRESH_SECONDS);
    list_append(&cache->rechecks, &recheck->link);
}

void recheck_if_recent(const struct file_access *access, int64_t fetched_ns)
{
    /* Either way round, because the server has a clock of its own. */
    int64_t age = fetched_ns / 1000000 - access->file->at.version.mtime_ns / 1000000;

    if (llabs(age) < FRESH_SECONDS * 1000LL)
        enqueue(access);
}

static void release(struct recheck *recheck)
{
    file_access_clear(&recheck->compare.access);
    free(recheck);
}

static void on_compared(struct compare *compare)
{
    struct recheck *recheck = container_of(compare, struct recheck, compare);
    struct cache *cache = compare->access.as->cache;

    cache->rechecks_in_flight--;
    compare->access.file->awaits_recheck = false;
    if (compare->status < 0 && compare_is_possible(compare->access.file))
        enqueue(&compare->access);
    else if (compare->status == 0)
        recheck_if_recent(&compare->access, recheck->compared_ns);
    release(recheck);
    rechecks_tick(cache);
}

static bool is_due(const struct cache *cache, const struct recheck *recheck)
{
    return recheck->due_at == 0 || cache->stopping ||
           (cache->settings->revalidate > 0 && recheck->due_at <= clock_now());
}

void rechecks_tick(struct cache *cache)
{
    list_for_each (recheck, &cache->rechecks, struct recheck, link) {
        struct file *file = recheck->compare.access.file;

        if (cache->rechecks_in_flight == MAX_IN_FLIGHT ||
            (!is_due(cache, recheck) && (!file_is_dropped(file) || compare_is_possible(file))))
            break;
        list_remove(&recheck->link);
        if (!compare_is_possible(file)) {
            file->awaits_recheck = false;
            release(recheck);
            continue;
        }
        cache->rechecks_in_flight++;
        recheck->compared_ns = clock_wall_ns();
        recheck->compare.done = on_compared;
        compare_start(&recheck->compare);
    }
    if (!cache->rechecks_in_flight)
        waiters_wake(cache->inbox, &cache->recheck_waiters, 0);
}

void rechecks_run_all(struct cache *cache, struct waiter *waiter)
{
    list_for_each (recheck, &cache->rechecks, struct recheck, link)
        recheck->due_at = 0;
    list_append(&cache->recheck_waiters, &waiter->task.link);
    rechecks_tick(cache);
}
