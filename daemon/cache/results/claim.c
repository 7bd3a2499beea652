#include "daemon/cache/results/claim.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/common/alloc.h"
#include "proto/clock.h"

/* A waiting client is answered this often, so that it can tell a slow decoder from a hung daemon.
 */
static const double WAKE_SECONDS = 2;

void claims_init(struct claims *claims, struct catalog *catalog)
{
    *claims = (struct claims){.catalog = catalog};
    list_init(&claims->in_force);
}

void claims_tick(struct claims *claims)
{
    double timeout = claims->catalog->settings->decode_timeout;
    double now = clock_now();
    bool wakes = now - claims->woke_at >= WAKE_SECONDS;

    if (wakes)
        claims->woke_at = now;
    list_for_each (claim, &claims->in_force, struct claim, link) {
        if (timeout > 0 && now - claim->made_at >= timeout)
            claim_end(claim);
        else if (wakes)
            waiters_wake(claims->catalog->inbox, &claim->waiters, -EBUSY);
    }
}

struct claim *claim_find(const struct claims *claims, const struct file_id *id)
{
    for (struct map_link *at = map_first(&claims->by_id, id->inode); at; at = map_next(at)) {
        struct claim *claim = container_of(at, struct claim, by_id);

        if (file_id_equal(&claim->id, id))
            return claim;
    }
    return NULL;
}

struct claim *claim_new(struct claims *claims, const struct file_id *id, struct file *source)
{
    struct claim *claim = alloc_one(struct claim);

    claim->claims = claims;
    claim->id = *id;
    claim->source = file_ref(source);
    claim->made_at = clock_now();
    list_init(&claim->waiters);
    list_append(&claims->in_force, &claim->link);
    map_insert(&claims->by_id, &claim->by_id, id->inode);
    return claim;
}

void claim_wait(struct claim *claim, struct waiter *waiter)
{
    list_append(&claim->waiters, &waiter->task.link);
}

void claim_end(struct claim *claim)
{
    if (!claim || list_is_empty(&claim->link))
        return;
    list_remove(&claim->link);
    map_remove(&claim->claims->by_id, &claim->by_id);
    waiters_wake(claim->claims->catalog->inbox, &claim->waiters, 0);
}

void claim_free(struct claim *claim)
{
    if (!claim)
        return;
    claim_end(claim);
    file_unref(claim->source);
    free(claim);
}
