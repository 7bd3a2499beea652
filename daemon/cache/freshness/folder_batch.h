/*
 * Folders of one principal that are checked now, from the top. Small folders share one request, so
 * the directories above them are looked up once and not once for each. A folder that is large
 * enough to be listed is a batch by itself.
 */
#pragma once

#include "daemon/cache/freshness/sweep.h"
#include "daemon/common/string_list.h"

struct folder_batch {
    struct sweep_check check; /* the caller sets `done`, and zeroes the rest */

    /* Private. */
    struct folder **folders;
    size_t count;
    size_t name_count;
    struct string_list paths;
    struct source_resolve resolve;
    double asked_at;
};

/* Takes a reference. Returns false if the folder needs another batch; an empty one takes any. */
bool folder_batch_add(struct folder_batch *batch, struct folder *folder);

bool folder_batch_is_full(const struct folder_batch *batch);

/* By the time that `done` runs, the batch holds nothing. */
void folder_batch_start(struct folder_batch *batch, struct sweeps *sweeps, double timeout);
