/*
 * A pin keeps files from being evicted to make room. It remembers what it was asked for, so that
 * it can be warmed again when its files change (pin_renewal.h).
 */
#pragma once

#include "daemon/base/set.h"
#include "daemon/cache/catalog/client.h"
#include "daemon/cache/fill/room.h"
#include "daemon/cache/jobs/filter.h"
#include "daemon/cache/jobs/selection.h"

struct pins {
    struct room *room;
    struct list all; /* oldest first */
    uint64_t last_id;
    uint64_t revision; /* grows with each change that the saved state must record */
    bool need_check;   /* some pinned file may need fetching again */
    double checked_at;
};

struct pin {
    struct list link;
    struct pins *pins;
    uint64_t id;
    struct principal *owner;

    /* What it was asked for. */
    struct string_list targets; /* absolute paths */
    char *name;                 /* of its dataset, or NULL */
    struct filter filter;
    struct set unpinned; /* resolved paths that were unpinned since, escaped as for JSON */

    int64_t expires_ns;          /* by the wall clock, or 0 */
    const struct client *holder; /* if not NULL, the pin ends with this connection */
    bool is_configured;          /* it comes from the daemon's settings */

    struct file **files;
    size_t file_count;
    uint64_t job_id; /* of its latest warm */
    double renew_at; /* at the earliest */
};

void pins_init(struct pins *pins, struct room *room);

/* Takes `targets`, and copies `name` and `filter`. The pin holds no file yet. */
struct pin *pin_new(struct pins *pins, struct principal *owner, struct string_list targets,
                    const char *name, const struct filter *filter);
struct pin *pin_find(const struct pins *pins, uint64_t id);

void pin_end(struct pin *pin);
void pins_end_with(struct pins *pins, const struct client *holder);
void pins_end_all(struct pins *pins);

/* Whether it outlives this daemon, in the saved state. */
static inline bool pin_is_saved(const struct pin *pin)
{
    return !pin->holder && !pin->is_configured;
}

/*
 * Takes `files`, a malloc()ed array of references, in place of the files that it holds. Fails, and
 * keeps the old ones, if all the pinned files together would then not fit.
 */
int pin_hold(struct pin *pin, struct file **files, size_t count, struct error *error);

/*
 * Holds the resident files that it was asked for, without asking their source. `selection` is made
 * from its targets.
 */
void pin_hold_resident(struct pin *pin, const struct selection *selection);

/* Whether the file at this resolved path was unpinned from it. */
bool pin_excludes(const struct pin *pin, const char *path);

/* Unpins the selected files in the pins that the caller may manage. Counts them in the targets. */
void pins_release(struct pins *pins, const struct selection *selection);

static inline void pins_request_check(struct pins *pins)
{
    pins->need_check = true;
}
