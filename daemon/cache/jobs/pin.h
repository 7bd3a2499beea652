/*
 * A pin keeps files from being evicted to make room. It remembers the request that made it, and
 * warms that again whenever one of its files has changed, or has been shed.
 */
#pragma once

#include "daemon/cache/jobs/selection.h"

struct pin {
    struct list link;
    uint64_t id;
    struct principal *owner;
    json_t *request;    /* a warm's, with absolute targets */
    json_t *except;     /* an object whose keys are the paths that were unpinned since */
    int64_t expires_ns; /* wall clock, or 0 */
    const void *holder; /* it ends with this connection; or NULL */
    bool is_configured; /* by the daemon's settings */

    struct file **files;
    size_t file_count;
    uint64_t job_id; /* of its latest warm */
    double renew_at; /* at the earliest */
};

/* Takes the request. The pin holds nothing yet. */
struct pin *pin_new(struct principal *owner, json_t *request);
void pin_free(struct pin *pin);
struct pin *pin_find(const struct cache *cache, uint64_t id);

/*
 * Takes `files`, a malloc()ed array of references, in place of what it held. If all that is pinned
 * would then not fit, it changes nothing and says so.
 */
int pin_hold(struct pin *pin, struct file **files, size_t count, struct error *error);

/* Holds the selected files that are in RAM, with no word to their source. */
void pin_hold_resident(struct pin *pin, const struct selection *selection);

/* Whether the file at this resolved path was taken out of the pin. */
bool pin_excludes(const struct pin *pin, const char *path);

/* Unpins the selected files, wherever the caller may. Counts in `matched` and `foreign`. */
void pins_release(const struct selection *selection);
void pins_end_with(struct cache *cache, const void *holder);

/* Warms again each pin that has a selected file, to take in what was changed or added. */
void pins_renew(const struct selection *selection);

/* Makes the pins of the daemon's settings, and ends those that it no longer has. */
void pins_configure(struct cache *cache);
void pins_tick(struct cache *cache);
