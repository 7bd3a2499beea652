/*
 * Which source a path is in, going by its text: the longest prefix, then the mount. Every mount is
 * a source of its own, with its own threads, so one that hangs holds up no other. A source lasts
 * as long as the router, even if it is unmounted. Calls are made on the sources' thread.
 */
#pragma once

#include "daemon/source/route.h"

struct router;

/* Calls `on_ready` once the links in the prefixes are resolved, or have taken too long. */
int router_new(const struct route_context *context, const struct sources_options *options,
               void (*on_ready)(void *owner), void *owner, struct router **router,
               struct error *error);
void router_free(struct router *router);

/* Looks at the first `length` bytes of `path`. The source begins after `*top` of them. */
struct source *router_find(struct router *router, const char *path, size_t length, size_t *top);

/* Takes in any change to the mounts. It costs one system call if there is none. */
void router_refresh(struct router *router);

void router_tick(struct router *router);
void router_stop(struct router *router);

/* These two are for the loop thread. */
bool router_report(struct router *router, size_t position, struct source_report *report);
bool router_sees_same_file(struct router *router, const struct mount_table *theirs,
                           const char *path);
