/*
 * Finds the files that some paths lead to, and that a principal may read. A trusted name is
 * answered from the catalog. The source is asked about the other paths.
 *
 * For a result's name, it looks up the source first. If that has no such result, it is -ENOMSG.
 */
#pragma once

#include "daemon/cache/freshness/sweep.h"

struct lookup_result {
    struct file_access access; /* if `status` is 0 */
    int status;
    char *reason; /* or NULL, if the status explains it */
};

struct lookup {
    struct principal *as;
    const char *const *paths;
    size_t count;
    bool check;                          /* ask the source about trusted names too */
    bool resident_only;                  /* a name that is not known to be resident is -ENODATA */
    void (*done)(struct lookup *lookup); /* never inside the call */

    struct lookup_result *results;

    /* Private. */
    struct task task;
    struct source_resolve resolve;
    char **source_paths; /* for each result's name; NULL for each path */
    const char **asked;
    size_t *positions;
    double asked_at;
};

void lookup_start(struct sweeps *sweeps, struct lookup *lookup);
void lookup_clear(struct lookup *lookup);

/* Returns the error for an entry that is not a readable file. `reason` may be set to NULL. */
int lookup_failure(const struct source_entry *entry, const char **reason);
