/*
 * A sweep checks the names of one folder against the source, as the folder's principal. One listing
 * confirms the names whose files have not changed, and the others are then looked up.
 *
 * Every folder that has a trusted name is swept twice in each `revalidate` interval. If nobody is
 * reading a folder, its names are distrusted instead, which sends nothing to the source.
 */
#pragma once

#include "daemon/cache/catalog/name.h"

struct sweeps {
    struct catalog *catalog;
    struct list schedule; /* folders, the earliest due first */
    size_t running;
};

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
