/*
 * Gets a principal a grant (catalog/grant.h) for another principal's segment.
 *
 * The segment is first closed, because its fd would also expose files that are added later. If it
 * has dead records, it is repacked. Then the source must confirm that the principal can find and
 * read every file in it. Without a grant, the principal's clients get copies of what they read.
 *
 * If they may read only some of its files, the segment is repacked, and the others go to a segment
 * of their own. So a few private files do not stop the rest from being shared.
 */
#pragma once

#include "daemon/cache/catalog/client.h"
#include "daemon/cache/fill/scheduler.h"

/*
 * Takes the next step towards a grant. Returns false if none can be taken now. Otherwise `waiter`
 * is woken after the step, and should then look again at where its file is. It may be NULL.
 */
bool share_request(struct fill_scheduler *scheduler, struct cache_segment *segment,
                   struct principal *principal, struct waiter *waiter);

/*
 * Call it when a client asks for a file's rows. If the file is in RAM, this counts a copy and takes
 * a step towards a grant, because a client that has the file's table may never open it again.
 */
void share_note_read(struct fill_scheduler *scheduler, struct client *client,
                     const struct file *file);
