#include "daemon/cache/suspect.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/compare.h"
#include "daemon/common/alloc.h"

enum {
    FRESH_SECONDS = 2,
    MAX_IN_FLIGHT = 16,
};

struct suspect {
    struct list link;
    double due_at; /* 0 when someone is waiting */
    int64_t compared_ns;
    struct compare compare;
};

static void enqueue(const struct ticket *ticket)
{
    struct cache *cache = ticket->as->cache;

    if (ticket->file->is_suspect)
        return;

    struct suspect *suspect = alloc_one(struct suspect);
    ticket->file->is_suspect = true;
    suspect->compare.ticket = ticket_copy(ticket);
    suspect->due_at = clock_now() + MAX(cache->settings->revalidate / 2, FRESH_SECONDS);
    list_append(&cache->suspects, &suspect->link);
}

void suspect_note(const struct ticket *ticket, int64_t fetched_ns)
{
    /* Either way round, because the server has a clock of its own. */
    int64_t age = fetched_ns / 1000000 - ticket->file->at.version.mtime_ns / 1000000;

    if (llabs(age) < FRESH_SECONDS * 1000LL)
        enqueue(ticket);
}

static void release(struct suspect *suspect)
{
    ticket_clear(&suspect->compare.ticket);
    free(suspect);
}

static void on_compared(struct compare *compare)
{
    struct suspect *suspect = container_of(compare, struct suspect, compare);
    struct cache *cache = compare->ticket.as->cache;

    cache->suspects_in_flight--;
    compare->ticket.file->is_suspect = false;
    if (compare->status < 0 && compare_is_possible(compare->ticket.file))
        enqueue(&compare->ticket);
    else if (compare->status == 0)
        suspect_note(&compare->ticket, suspect->compared_ns);
    release(suspect);
    suspects_tick(cache);
}

static bool is_due(const struct cache *cache, const struct suspect *suspect)
{
    return suspect->due_at == 0 || cache->stopping ||
           (cache->settings->revalidate > 0 && suspect->due_at <= clock_now());
}

void suspects_tick(struct cache *cache)
{
    list_for_each (suspect, &cache->suspects, struct suspect, link) {
        struct file *file = suspect->compare.ticket.file;

        if (cache->suspects_in_flight == MAX_IN_FLIGHT ||
            (!is_due(cache, suspect) && (!file_is_dropped(file) || compare_is_possible(file))))
            break;
        list_remove(&suspect->link);
        if (!compare_is_possible(file)) {
            file->is_suspect = false;
            release(suspect);
            continue;
        }
        cache->suspects_in_flight++;
        suspect->compared_ns = clock_wall_ns();
        suspect->compare.done = on_compared;
        compare_start(&suspect->compare);
    }
    if (!cache->suspects_in_flight)
        waiters_wake(cache->inbox, &cache->suspect_waiters, 0);
}

void suspects_settle(struct cache *cache, struct waiter *waiter)
{
    list_for_each (suspect, &cache->suspects, struct suspect, link)
        suspect->due_at = 0;
    list_append(&cache->suspect_waiters, &waiter->task.link);
    suspects_tick(cache);
}
