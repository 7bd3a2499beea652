/*
 * Path resolution, for every back end. A cursor takes one path from the top of its source, a name
 * at a time. A link or a ".." rewrites the path and sends the cursor back to the start, which is
 * also how it crosses into another source. The cursors of a party share what they learn about
 * directories, so starting again is free; nothing is remembered from one party to the next.
 */
#pragma once

#include "daemon/source/resolve/router.h"

/* The cursors of one request. */
struct party {
    struct router *router;
    const struct identity *as;
    double timeout;
    size_t listed_from; /* directories with a path this long, or longer, should be listable */

    /* After each answer, but not for a cursor that finishes as it starts. May free the party. */
    void (*on_progress)(struct party *party);
    size_t active;
    const struct source *silent; /* has used up the timeout */

    struct map shared;
    struct list steps; /* those in `shared` */
};

void party_init(struct party *party, struct router *router, const struct identity *as,
                double timeout, void (*on_progress)(struct party *party));

/* Once no cursor is active. */
void party_clear(struct party *party);

/* Each fills in `entry`, now or later. The second takes its name from an answered listing. */
void cursor_start_path(struct party *party, struct source_entry *entry, const char *path);
void cursor_start_name(struct party *party, struct source_entry *entry, struct query *listed,
                       size_t position);
