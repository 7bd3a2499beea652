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
    struct rechecks *rechecks;
    struct list link;
    double due_at; /* 0 when someone is waiting */
    int64_t compared_ns;
    struct compare compare;
};

void rechecks_init(struct rechecks *rechecks, struct io *io)
{
    *rechecks = (struct rechecks){.io = io};
    list_init(&rechecks->queue);
    list_init(&rechecks->waiters);
}

static void enqueue(struct rechecks *rechecks, const struct file_access *access)
{
    double revalidate = rechecks->io->catalog->settings->revalidate;

    if (access->file->awaits_recheck)
        return;

    struct recheck *recheck = alloc_one(struct recheck);
    access->file->awaits_recheck = true;
    recheck->rechecks = rechecks;
    recheck->compare.access = file_access_copy(access);
    recheck->due_at = clock_now() + MAX(revalidate / 2, FRESH_SECONDS);
    list_append(&rechecks->queue, &recheck->link);
}

bool recheck_is_needed(const struct file *file, int64_t fetched_ns)
{
    /* The age can be negative, because the server's clock may be ahead of ours. */
    int64_t age = fetched_ns / 1000000 - file->at.version.mtime_ns / 1000000;

    return !file->result && llabs(age) < FRESH_SECONDS * 1000LL;
}

void recheck_if_recent(struct rechecks *rechecks, const struct file_access *access,
                       int64_t fetched_ns)
{
    if (recheck_is_needed(access->file, fetched_ns))
        enqueue(rechecks, access);
}

static void release(struct recheck *recheck)
{
    file_access_clear(&recheck->compare.access);
    free(recheck);
}

static void on_compared(struct compare *compare)
{
    struct recheck *recheck = container_of(compare, struct recheck, compare);
    struct rechecks *rechecks = recheck->rechecks;

    rechecks->running--;
    compare->access.file->awaits_recheck = false;
    if (compare->status < 0 && compare_is_possible(compare->access.file))
        enqueue(rechecks, &compare->access);
    else if (compare->status == 0)
        recheck_if_recent(rechecks, &compare->access, recheck->compared_ns);
    if (!compare->access.file->awaits_recheck)
        compare->access.file->fingerprint = 0;
    release(recheck);
    rechecks_tick(rechecks);
}

static bool is_due(const struct catalog *catalog, const struct recheck *recheck)
{
    return recheck->due_at == 0 || catalog->stopping ||
           (catalog->settings->revalidate > 0 && recheck->due_at <= clock_now());
}

void rechecks_tick(struct rechecks *rechecks)
{
    const struct catalog *catalog = rechecks->io->catalog;

    list_for_each (recheck, &rechecks->queue, struct recheck, link) {
        struct file *file = recheck->compare.access.file;

        if (rechecks->running == MAX_IN_FLIGHT ||
            (!is_due(catalog, recheck) && (!file_is_dropped(file) || compare_is_possible(file))))
            break;
        list_remove(&recheck->link);
        if (!compare_is_possible(file)) {
            file->awaits_recheck = false;
            release(recheck);
            continue;
        }
        rechecks->running++;
        recheck->compared_ns = clock_wall_ns();
        recheck->compare.check_rate = recheck->due_at > 0 ? catalog->settings->check_rate : 0;
        recheck->compare.done = on_compared;
        compare_start(rechecks->io, &recheck->compare);
    }
    if (!rechecks->running)
        waiters_wake(catalog->inbox, &rechecks->waiters, 0);
}

void rechecks_run_all(struct rechecks *rechecks, struct waiter *waiter)
{
    list_for_each (recheck, &rechecks->queue, struct recheck, link)
        recheck->due_at = 0;
    list_append(&rechecks->waiters, &waiter->task.link);
    rechecks_tick(rechecks);
}
