/*
 * Published means swept. A folder with trusted names is checked against its source twice in each
 * `revalidate`, as its principal: one listing confirms the names that have not changed, and the
 * rest are looked up. A folder that nobody is reading is distrusted instead, which costs nothing.
 */
#pragma once

#include "daemon/cache/catalog/name.h"

/* A name in the folder has become trusted. */
void sweep_add_folder(struct folder *folder, double checked_at);

/* A name was touched and found untrusted. Its neighbours will be next, so check them together. */
void sweep_folder_if_large(struct folder *folder);

struct sweep_check {
    void (*done)(struct sweep_check *check); /* never inside the call */
    int status;                              /* -EHOSTDOWN if some names could not be checked */
};

/* Checks every name in the folder now. `check` may be NULL. */
void sweep_folder(struct folder *folder, double patience, struct sweep_check *check);

void sweep_tick(struct cache *cache);

/* Seconds since the least recent check of anything that is published. */
double sweep_age(const struct cache *cache);
