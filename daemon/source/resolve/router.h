/*
 * Chooses the source for a path, from the text of the path: first by the longest prefix, and then
 * by the mount. Every mount is a separate source with its own threads, so a mount that hangs delays
 * no other. A source exists until the router is freed, even if it is unmounted. Calls are made on
 * the sources' thread.
 */
#pragma once

#include "daemon/common/string_list.h"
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

/* For the loop thread. */
bool router_report(struct router *router, size_t position, struct source_report *report);

/* Any thread may call the rest, while it holds the lock. */
void router_lock(struct router *router);
void router_unlock(struct router *router);

/* Changes whenever one of the answers below may have. It is never 0. */
uint64_t router_revision(const struct router *router);

const struct mount_table *router_mounts(const struct router *router);

/* Each prefix, and each mount point that is served. The caller clears the list. */
struct string_list router_source_tops(const struct router *router);
bool router_serves(const struct router *router, const char *path);

/* The export of the URL that serves the first `length` bytes of `path`, or NULL. */
const struct nfs_export *router_export(const struct router *router, const char *path,
                                       size_t length);

/* Whether `path` means in `theirs` what it does here. A URL's prefix always does. */
bool router_shows_same_file(const struct router *router, const struct mount_table *theirs,
                            const char *path);
