/*
 * Keeps pins complete. A pin is renewed by warming its targets again, when one of its files has
 * changed, or was evicted because the host ran out of memory.
 */
#pragma once

#include "daemon/cache/jobs/job.h"

/* Ends the pins that have expired, and renews those that lack a file. */
void pin_renewal_tick(struct jobs *jobs);

/*
 * Renews each pin that has a selected file, so that it takes in what was changed or added. Wakes
 * the waiter once those warms have started.
 */
void pin_renewal_refresh(struct jobs *jobs, const struct selection *selection,
                         struct waiter *waiter);

/* Makes the pins that the daemon's settings list. Call it once, before serving anyone. */
void pin_renewal_start(struct jobs *jobs);

/* Renews the pins that the settings still list, makes the new ones, and ends the others. */
void pin_renewal_reconfigure(struct jobs *jobs);
