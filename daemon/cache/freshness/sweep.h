/*
 * Decides when each folder is checked (folder_check.h). A folder that has a trusted name is checked
 * once in each `revalidate` interval, and so is each folder above it. If nobody is reading a
 * folder, its names are distrusted instead, which sends nothing to the source.
 *
 * Folders that have subfolders wait in their own queues, and their calls go first. So if
 * `check_rate` is too low for everything, a change high in the tree is still noticed in time.
 */
#pragma once

#include "daemon/cache/catalog/name.h"

/* Two queues of folders, each with the earliest due first. */
struct sweep_level {
    struct list first_checks;
    struct list later_checks;
    size_t running;
};

struct sweeps {
    struct catalog *catalog;
    struct sweep_level parents;
    struct sweep_level leaves;
    size_t running;    /* checks of every kind */
    double late_until; /* 0 while `check_rate` is enough */
};

/* True if checks have lately been more than `revalidate` apart, and waiting for `check_rate`. */
static inline bool sweeps_are_late(const struct sweeps *sweeps)
{
    return sweeps->late_until > 0;
}

void sweeps_init(struct sweeps *sweeps, struct catalog *catalog);

/* Starts the sweeps that are due. */
void sweeps_tick(struct sweeps *sweeps);

/* Call after `revalidate` has changed. */
void sweeps_reschedule(struct sweeps *sweeps);

/* Seconds since the least recent check of anything that is published. */
double sweeps_age(const struct sweeps *sweeps);

/* Schedules the folder's sweeps, unless they are scheduled already. */
void sweep_add_folder(struct sweeps *sweeps, struct folder *folder, double checked_at);

struct sweep_check {
    void (*done)(struct sweep_check *check); /* never inside the call */
    int status;                              /* -EHOSTDOWN if some names could not be checked */
};

/* Sweeps the folder now. `check` may be NULL. */
void sweep_folder(struct sweeps *sweeps, struct folder *folder, double timeout,
                  struct sweep_check *check);

/*
 * For when a client asks for an untrusted name. It will probably ask for the folder's other names
 * next, and in a large folder one listing costs less than a lookup for each.
 */
void sweep_folder_if_large(struct sweeps *sweeps, struct folder *folder);
