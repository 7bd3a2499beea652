/* Turns a client's paths into the daemon's, and back. These are the calls that a cursor needs. */
#pragma once

#include "daemon/source/resolve/mount_view_state.h"

struct translation {
    int status;
    const char *reason; /* static; NULL if strerror() explains `status` */

    /* These are zero if the daemon's path is the client's. */
    char *daemon_path; /* for the caller to free */
    size_t top;        /* the length of its part that names the confirmed directory */
    uint64_t inode;    /* of that directory */
};

struct translation mount_view_translate(struct mount_view *view, const char *client_path);

/* The directory that was confirmed for this path is no longer there, so it must be asked about. */
struct translation mount_view_doubt(struct mount_view *view, const char *client_path);
