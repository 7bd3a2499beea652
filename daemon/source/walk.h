/*
 * Path resolution, for every back end. A cursor takes one path from the top of its source, a name
 * at a time. A link or a ".." rewrites the path and sends the cursor back to the start, which is
 * also how it crosses into another source. The cursors of a request share what they learn about
 * directories, so starting again is free; nothing is remembered from one request to the next.
 */
#pragma once

#include "daemon/source/router.h"

/* Each fills in the request's answer, then calls `done`, which may be before it returns. */
void walk_resolve(struct router *router, struct source_resolve *request, void (*done)(void *owner),
                  void *owner);
void walk_list(struct router *router, struct source_list *request, void (*done)(void *owner),
               void *owner);
