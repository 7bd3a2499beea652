/*
 * A warm is a job that finds files, pins them if asked, and then fills them a window at a time.
 * Nothing is fetched until everything has been found, so a pin is refused whole or not at all.
 * Files that change on the way are looked for again, a few times.
 */
#pragma once

#include "daemon/cache/jobs/job.h"
#include "daemon/cache/jobs/pin.h"

/* `holder` is the connection, for a pin that is to end with it. */
int warm_start(struct principal *as, json_t *request, const void *holder, struct job **job,
               struct error *error);

/* Warms what a pin was asked for, and makes it hold what that is now. */
int warm_renew(struct pin *pin, struct error *error);

/* The same, for a pin from the settings or an earlier daemon: it holds what is cached at once. */
void warm_resume(struct pin *pin);
