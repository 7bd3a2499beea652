/*
 * Gets a principal a grant (catalog/grant.h) for another principal's segment.
 *
 * The segment is first closed, because its fd would also expose files that are added later. If it
 * has dead records, it is repacked. Then the source must confirm that the principal can find and
 * read every file in it. Without a grant, the principal's clients get copies of what they read.
 */
#pragma once

#include "daemon/cache/fill/scheduler.h"

/*
 * Takes the next step towards a grant. Returns false if none can be taken now. Otherwise `waiter`
 * is woken after the step, and should then look again at where its file is.
 */
bool share_request(struct fill_scheduler *scheduler, struct cache_segment *segment,
                   struct principal *principal, struct waiter *waiter);
