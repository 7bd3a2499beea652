/* From paths to accesses: at once for names that are trusted, and by way of the source for the
 * rest.
 */
#pragma once

#include "daemon/cache/catalog/file.h"

struct lookup_result {
    struct file_access access; /* if `status` is 0 */
    int status;
    char *reason; /* or NULL, if the status says it all */
};

struct lookup {
    struct principal *as;
    const char *const *paths;
    size_t count;
    bool check;                          /* trust nothing */
    bool resident_only;                  /* a name that is not known to be resident is -ENODATA */
    void (*done)(struct lookup *lookup); /* never inside the call */

    struct lookup_result *results;

    /* Private. */
    struct task task;
    struct source_resolve resolve;
    const char **asked;
    size_t *positions;
    double asked_at;
};

void lookup_start(struct lookup *lookup);
void lookup_clear(struct lookup *lookup);

/* Why an entry is not a readable file. */
int lookup_failure(const struct source_entry *entry, const char **reason);
