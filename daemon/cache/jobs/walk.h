/*
 * A walk finds the readable files under some paths, as one principal. It lists several directories
 * at a time, follows links, and enters no directory twice. If a source is down, it waits for it.
 */
#pragma once

#include "daemon/base/set.h"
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
    void (*done)(struct walk *walk); /* never inside a call; more paths may then be added */

    /* Private. */
    bool is_cancelled;
    struct list queue;
    struct list stalled;
    struct set entered; /* the resolved paths of directories */
    unsigned active;
};

void walk_init(struct walk *walk);

/* Copies the path. */
void walk_add(struct walk *walk, const char *path);

/* Starts on the paths that were added, and tries again those whose source was down. */
void walk_go(struct walk *walk);

/* Stops reporting files. `done` is called after the next walk_go(). */
void walk_cancel(struct walk *walk);

bool walk_is_idle(const struct walk *walk);
