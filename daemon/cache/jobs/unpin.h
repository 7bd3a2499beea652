/*
 * Takes the selected files out of the pins that the caller may manage. A pin ends if the selection
 * covers all its targets, or takes its last file.
 */
#pragma once

#include "daemon/cache/jobs/pin_scan.h"
#include "daemon/cache/jobs/selection.h"

/* It counts the files in the `matched` and `foreign` of the selection's targets. */
struct unpin {
    const struct selection *selection;
    void (*done)(struct unpin *unpin); /* never inside the call */

    /* Private. */
    struct pin_scan scan;
    bool may_manage; /* the current pin */
    bool is_covered;
    size_t kept_count;
    struct task locking;
};

void unpin_start(struct pins *pins, struct unpin *unpin);
