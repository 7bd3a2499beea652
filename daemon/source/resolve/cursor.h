/*
 * Path resolution, for every back end. A cursor takes one path from the top of its source, a name
 * at a time. A link or a ".." rewrites the path and sends the cursor back to the start, which is
 * also how it crosses into another source. The cursors of a group share what they learn about
 * directories, so starting again is free; nothing is remembered from one group to the next.
 */
#pragma once

#include "daemon/source/resolve/router.h"

/* The cursors of one request. */
struct cursor_group {
    struct router *router;
    const struct identity *as;
    double timeout;
    size_t
        check_listable_from; /* directories with a path this long, or longer, should be listable */

    /* After each answer, but not for a cursor that finishes as it starts. May free the group. */
    void (*on_progress)(struct cursor_group *group);
    size_t active;
    const struct source *timed_out_source; /* has used up the timeout */

    struct map shared;
    struct list steps; /* those in `shared` */
};

void cursor_group_init(struct cursor_group *group, struct router *router, const struct identity *as,
                       double timeout, void (*on_progress)(struct cursor_group *group));

/* Once no cursor is active. */
void cursor_group_clear(struct cursor_group *group);

/* Each fills in `entry`, now or later. The second takes its name from an answered listing. */
void cursor_start_path(struct cursor_group *group, struct source_entry *entry, const char *path);
void cursor_start_name(struct cursor_group *group, struct source_entry *entry, struct query *listed,
                       size_t position);
