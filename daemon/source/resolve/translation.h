/* The part of a mount view that a cursor uses, on the sources' thread. */
#pragma once

#include "daemon/source/mount_view.h"
#include "daemon/source/resolve/router.h"

struct translation {
    int status;
    const char *reason; /* static; NULL if strerror() explains `status` */

    /* These are zero if the daemon's path is the client's. */
    char *daemon_path; /* for the caller to free */
    size_t top;        /* the length of its part that names the confirmed directory */
    uint64_t inode;    /* of that directory */
};

struct mount_view *mount_view_new(struct router *router);
struct mount_view *mount_view_watch(struct router *router, pid_t pid);

/* Reads the client's mounts again if they have changed. That costs one system call if not. */
void mount_view_refresh(struct mount_view *view);

struct translation mount_view_translate(struct mount_view *view, const char *client_path);

/* The directory that was confirmed for this path is no longer there, so it must be asked about. */
struct translation mount_view_doubt(struct mount_view *view, const char *client_path);
