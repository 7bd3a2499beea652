/*
 * A pin keeps files from being evicted to make room. It remembers what it was asked for, so that it
 * can be warmed again when its files change (pin_renewal.h).
 *
 * A pin may hold a million files, so all work on them is done in slices. Such work first takes the
 * lock of `struct pins`, so that it never sees another change half done.
 */
#pragma once

#include "daemon/base/set.h"
#include "daemon/base/sliced_loop.h"
#include "daemon/cache/catalog/client.h"
#include "daemon/cache/fill/room.h"
#include "daemon/cache/jobs/filter.h"

struct pins {
    struct room *room;
    struct list all; /* oldest first */
    uint64_t last_id;
    uint64_t revision; /* grows with each change that the saved state must record */
    bool need_check;   /* some pinned file may need fetching again */
    bool is_checking;
    double checked_at;

    bool is_locked;
    struct list lock_queue;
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
    uint64_t job_id;      /* of its latest warm */
    bool has_new_results; /* since that warm began */
    double renew_at;      /* at the earliest */

    /* For state_save.c: the first `encoded_count` targets, as JSON text. */
    struct evbuffer *encoded_targets;
    size_t encoded_count;

    /* After pin_end(). */
    bool is_ended;
    struct task locking;
    struct sliced_loop releasing;
};

void pins_init(struct pins *pins, struct room *room);

/* The task's `done` runs when it has the lock, and never inside the call. Tasks get it in order. */
void pins_lock(struct pins *pins, struct task *task);
void pins_unlock(struct pins *pins);

/* Takes `targets`, and copies `name` and `filter`. The pin holds no file yet. */
struct pin *pin_new(struct pins *pins, struct principal *owner, struct string_list targets,
                    const char *name, const struct filter *filter);

void pin_add_target(struct pin *pin, const char *path);
struct pin *pin_find(const struct pins *pins, uint64_t id);

/*
 * Removes the pin from the list at once. Its files are released, and it is freed, under the lock.
 * So it stays allocated for whoever asked for the lock earlier. A second call does nothing.
 */
void pin_end(struct pin *pin);
void pins_end_with(struct pins *pins, const struct client *holder);
void pins_end_all(struct pins *pins);

/* Whether it outlives this daemon, in the saved state. */
static inline bool pin_is_saved(const struct pin *pin)
{
    return !pin->holder && !pin->is_configured && pin->targets.count;
}

/* Pinning the same thing again replaces the older pin, and so gives it a new time to live. */
void pin_end_older_copies(const struct pin *pin);

/* The first pins the file and returns a new reference to it. The second undoes that. */
struct file *pin_take_file(struct file *file);
void pin_release_file(struct file *file);

/* Keeps later warms of the pin from taking the file again. */
void pin_exclude(struct pin *pin, const struct file *file);

/* Whether pin_exclude() was called for the file at this resolved path, or for its result. */
bool pin_excludes(const struct pin *pin, const char *path);

/* Call it for a new result, so that the pins of its decoder are renewed and take it. */
void pins_note_result(struct pins *pins, const char *tag, uid_t owner);

static inline void pins_request_check(struct pins *pins)
{
    pins->need_check = true;
}
