/*
 * Chooses the source for a path, from the text of the path: first by the longest prefix, and then
 * by the mount. Every mount is a separate source with its own threads, so a mount that hangs delays
 * no other. A source exists until the router is freed, even if it is unmounted. Calls are made on
 * the sources' thread.
 */
#pragma once

#include "daemon/source/route.h"

struct router;

/* Calls `on_ready` once the links in the prefixes are resolved, or have taken too long. */
int router_new(const struct route_context *context, const struct sources_options *options,
               void (*on_ready)(void *owner), void *owner, struct router **router,
               struct error *error);
void router_free(struct router *router);

/*
 * Looks at the first `length` bytes of `path`. Sets `*top` to the length of the part that names the
 * source's top directory.
 */
struct source *router_find(struct router *router, const char *path, size_t length, size_t *top);

/* Reads the mount table again if it has changed. That costs one system call if it has not. */
void router_refresh(struct router *router);

void router_tick(struct router *router);
void router_stop(struct router *router);

/* These two are for the loop thread. */
bool router_report(struct router *router, size_t position, struct source_report *report);
bool router_sees_same_file(struct router *router, const struct mount_table *theirs,
                           const char *path);
