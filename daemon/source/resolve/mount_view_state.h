/*
 * The loop thread and the sources' thread both use a view, and every answer depends on the daemon's
 * mounts too. So the router's lock protects it.
 */
#pragma once

#include "daemon/source/resolve/mount_match.h"

struct mount_view {
    struct router *router;
    FILE *watch; /* the client's mountinfo; it polls as POLLPRI once after each change */
    bool has_changed;
    char *text; /* of `table` */
    struct mount_table *table;
    bool can_answer; /* a client that answers questions has used it */

    /* From comparing the two tables. */
    uint64_t compared_at; /* the router's revision, or 0 */
    uint64_t confinement;
    struct string_list shared_tops; /* served, and the same for both */
    struct mount_matches matches;
};

struct mount_view *mount_view_new(struct router *router);
struct mount_view *mount_view_watch(struct router *router, pid_t pid);

/* Reads the client's mounts again if they have changed. That costs one system call if not. */
void mount_view_refresh(struct mount_view *view);

/* Also compares the tables if either has changed. Returns whether the view is confined. */
bool mount_view_lock(struct mount_view *view);

static inline void mount_view_unlock(const struct mount_view *view)
{
    router_unlock(view->router);
}

/* Takes `text`, which is NULL for no table. */
void mount_view_set_table(struct mount_view *view, char *text);
