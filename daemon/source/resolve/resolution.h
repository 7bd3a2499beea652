/*
 * Carries out one request to resolve paths or to list a directory. It runs one cursor for each
 * path, and a limited number of them at a time.
 */
#pragma once

#include "daemon/source/resolve/router.h"

/* Each fills in the request's answer, then calls `done`, which may be before it returns. */
void resolution_start_paths(struct router *router, struct source_resolve *request,
                            void (*done)(void *owner), void *owner);
void resolution_start_listing(struct router *router, struct source_list *request,
                              void (*done)(void *owner), void *owner);
