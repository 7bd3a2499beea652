/*
 * Opens a file for a client that wants a descriptor of it. The file is filled, if it fits. A large
 * one gets a standalone segment (proto/segment.h), and is moved there if it is in an ordinary one.
 *
 * The bytes of a standalone segment reveal nothing but that file. So they need no grant: it is
 * enough that the source lets the client read the file.
 */
#pragma once

#include "daemon/cache/catalog/client.h"
#include "daemon/cache/fill/scheduler.h"

struct whole_open {
    struct client *client;
    const struct file_access *access;
    /* May run inside the call. The file is not resident if there was no room for it. */
    void (*done)(struct whole_open *open, int status);

    bool was_fetched;

    /* Private. */
    struct fill_scheduler *scheduler;
    struct fill_waiter waiter;
    unsigned waits;
    bool waits_for_copy; /* from RAM, and not for a fetch */
};

void whole_open_start(struct fill_scheduler *scheduler, struct whole_open *open);
