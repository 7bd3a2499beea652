/*
 * Who may map a segment. An fd gives the whole segment, later appends too, so an open segment goes
 * only to its owner. Another principal is granted it once it is closed and has no dead record, and
 * the source has let them read every file on it. Until then they get their rows by copy.
 */
#pragma once

#include "daemon/base/waiter.h"
#include "daemon/cache/catalog/cache_segment.h"

bool share_allows(const struct cache_segment *segment, const struct principal *principal);

/*
 * Takes the next step towards a grant. Returns false if there is none to take for now; otherwise
 * `waiter` is woken after it, and should look at its file again.
 */
bool share_request(struct cache_segment *segment, struct principal *principal,
                   struct waiter *waiter);

void share_revoke(struct cache_segment *segment, const struct principal *principal);
void share_revoke_all(struct cache_segment *segment);
