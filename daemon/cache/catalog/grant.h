/*
 * Who may map a segment. Its fd gives access to every record in it, so the segment's owner may,
 * and another principal needs a grant. fill/share.h makes the checks that lead to one.
 */
#pragma once

#include "daemon/cache/catalog/cache_segment.h"

enum grant_state {
    GRANT_CHECKING,
    GRANT_GIVEN,
    GRANT_DENIED,
};

struct grant {
    struct list link;
    struct principal *principal;
    enum grant_state state;
    uint32_t generation; /* the principal's, when the check began */
    double asked_at;
    struct list waiters; /* for the end of the check */
};

bool grant_allows(const struct cache_segment *segment, const struct principal *principal);

struct grant *grant_find(const struct cache_segment *segment, const struct principal *principal);

/* A grant that is being checked. The segment owns it. */
struct grant *grant_new(struct cache_segment *segment, struct principal *principal);

/* Ends the check, and wakes the waiters. */
void grant_decide(struct cache_segment *segment, struct grant *grant, bool is_given);

/*
 * These free grants, given or denied. They skip one that is being checked: the check looks for
 * changes to the segment when it ends.
 */
void grant_revoke(struct cache_segment *segment, const struct principal *principal);
void grants_revoke_all(struct cache_segment *segment);
