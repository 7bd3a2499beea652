/*
 * Finds the readable files under some paths, as one principal, several directories at a time. It
 * follows links, enters no directory twice, and waits out an outage.
 */
#pragma once

#include "daemon/cache/catalog/principal.h"
#include "daemon/cache/jobs/filter.h"

struct walk_find {
    const char *root; /* the path that was added */
    const char *path;
    struct source_entry *entry;
    double asked_at;
};

struct walk {
    struct principal *as;
    const struct filter *filter;
    void (*found)(struct walk *walk, const struct walk_find *find);
    void (*failed)(struct walk *walk, const char *path, int status, const char *reason);
    void (*done)(struct walk *walk); /* never inside a call; more can then be added */

    /* Private. */
    bool is_cancelled;
    struct list queue;
    struct list stalled;
    struct list directories; /* that were entered */
    struct map entered;
    unsigned active;
};

void walk_init(struct walk *walk);

/* Copies the path. */
void walk_add(struct walk *walk, const char *path);

/* Starts on what was added, and tries again whatever met an outage. */
void walk_go(struct walk *walk);

/* Finds no more. `done` follows the next walk_go(). */
void walk_cancel(struct walk *walk);

bool walk_is_idle(const struct walk *walk);
