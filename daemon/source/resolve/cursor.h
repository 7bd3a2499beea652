/*
 * Path resolution, for every back end. A cursor resolves one path, one name at a time, from the top
 * of its source. At a link or a "..", it rewrites the path and starts again. That is also how a
 * path crosses into another source. It is the requester's path that is rewritten, and each start
 * translates that to the daemon's. So neither a link nor a ".." leads out of the requester's
 * mounts.
 *
 * The cursors of one group share the answers about directories, so starting again sends no query
 * twice. Nothing is cached from one group to the next, but a request may name a directory to start
 * from.
 */
#pragma once

#include "daemon/source/resolve/router.h"

/* The cursors of one request. */
struct cursor_group {
    struct router *router;
    const struct identity *as;
    double timeout;
    struct source_pace *pace;
    bool skips_access;

    /* Paths under this directory start from it, if `start_path` is not NULL. */
    const char *start_path;
    char *start_daemon_path;
    struct node start;

    /* Check read permission on directories whose client path is this long or longer. */
    size_t check_listable_from;

    /*
     * Called after each answer, but not for a cursor that finishes as soon as it starts. It may
     * free the group.
     */
    void (*on_progress)(struct cursor_group *group);
    size_t active;
    const struct source *timed_out_source; /* later cursors fail at once in this source */

    struct map shared;
    struct list steps; /* those in `shared` */
};

void cursor_group_init(struct cursor_group *group, struct router *router, const struct identity *as,
                       double timeout, void (*on_progress)(struct cursor_group *group));

void cursor_group_set_start(struct cursor_group *group, const struct source_directory *start);

/* Call it when no cursor is active. */
void cursor_group_clear(struct cursor_group *group);

/*
 * Each starts a cursor that fills in `entry`, now or later. The second one takes its name from a
 * finished QUERY_LIST, of the directory that the requester calls `directory`.
 */
void cursor_start_path(struct cursor_group *group, struct source_entry *entry, const char *path);
void cursor_start_name(struct cursor_group *group, struct source_entry *entry,
                       const char *directory, struct query *listed, size_t position);
