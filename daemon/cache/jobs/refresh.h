/*
 * Checks the selected files against their source now. It sweeps every principal's folders that have
 * a name for one of them, runs the pending rechecks, and then renews the pins that are concerned.
 */
#pragma once

#include "daemon/base/set.h"
#include "daemon/cache/catalog/file_scan.h"
#include "daemon/cache/jobs/job.h"

struct refresh {
    const struct selection *selection;
    struct failures *failures;
    void (*done)(struct refresh *refresh); /* never inside the call */

    uint64_t checked; /* names, of the principals that the caller may manage */
    uint64_t changed; /* files */

    /* Private. */
    struct jobs *jobs;
    struct file_scan scan;
    struct set found_folders; /* their addresses */
    struct list open_batches; /* one for each principal */
    struct list full_batches;
    size_t in_flight;
    bool met_outage;
    uint64_t changes_before;
    struct waiter waiter;
};

void refresh_start(struct jobs *jobs, struct refresh *refresh);
