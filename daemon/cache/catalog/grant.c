#include "daemon/cache/catalog/grant.h"

#include <stdlib.h>

#include "daemon/base/waiter.h"
#include "daemon/cache/catalog/publish.h"
#include "daemon/common/alloc.h"

struct grant *grant_find(const struct cache_segment *segment, const struct principal *principal)
{
    list_for_each (grant, &segment->grants, struct grant, link)
        if (grant->principal == principal)
            return grant;
    return NULL;
}

bool grant_allows(const struct cache_segment *segment, const struct principal *principal)
{
    if (segment->owner == principal)
        return true;

    const struct grant *grant = grant_find(segment, principal);
    return grant && grant->state == GRANT_GIVEN && grant->generation == principal->generation;
}

struct grant *grant_new(struct cache_segment *segment, struct principal *principal)
{
    struct grant *grant = alloc_one(struct grant);

    grant->principal = principal_ref(principal);
    grant->state = GRANT_CHECKING;
    grant->generation = principal->generation;
    grant->asked_at = clock_now();
    list_init(&grant->waiters);
    list_append(&segment->grants, &grant->link);
    return grant;
}

void grant_decide(struct cache_segment *segment, struct grant *grant, bool is_given)
{
    grant->state = is_given ? GRANT_GIVEN : GRANT_DENIED;
    waiters_wake(grant->principal->catalog->inbox, &grant->waiters, 0);
    if (is_given)
        publish_segment(segment);
}

static void withdraw(struct cache_segment *segment, struct grant *grant)
{
    if (!grant || grant->state == GRANT_CHECKING)
        return;
    list_remove(&grant->link);
    if (grant->state == GRANT_GIVEN)
        publish_segment(segment);
    principal_unref(grant->principal);
    free(grant);
}

void grant_revoke(struct cache_segment *segment, const struct principal *principal)
{
    withdraw(segment, grant_find(segment, principal));
}

void grants_revoke_all(struct cache_segment *segment)
{
    list_for_each (grant, &segment->grants, struct grant, link)
        withdraw(segment, grant);
}
