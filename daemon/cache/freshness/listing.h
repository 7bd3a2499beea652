/*
 * Lists a directory for a client. The listing also confirms the names that the catalog has there,
 * as a sweep would, because a client that lists a directory is about to read it.
 *
 * While the source is down, the catalog answers, if it has a name for every entry of the directory.
 */
#pragma once

#include "daemon/base/sliced_loop.h"
#include "daemon/cache/catalog/principal.h"

struct client_listing {
    struct principal *as;
    const char *path;
    void (*found)(struct client_listing *listing, const struct source_entry *entry);
    /* `error` is NULL after a success. Never called inside listing_start(). */
    void (*done)(struct client_listing *listing, const struct error *error);

    /* Private. */
    struct source_list list;
    struct sliced_loop entries;
    double asked_at;
};

void listing_start(struct client_listing *listing);
