/*
 * One source, and the choice of back end for each of its queries. A source is a URL, or the part of
 * one mount that is under one prefix.
 *
 * An NFSv3 mount has both back ends. The local one checks that the requester can reach the mount
 * point, and the NFS one does the rest. If libnfs cannot be used with that server, the local back
 * end does everything from then on.
 */
#pragma once

#include "daemon/base/parallelism.h"
#include "daemon/source/backend.h"
#include "daemon/source/health.h"
#include "daemon/source/mounts.h"
#include "daemon/source/old_ids.h"
#include "daemon/source/pacer.h"

/* What all sources share. */
struct route_context {
    struct inbox *inbox; /* of the sources' thread */
    struct nfs_context *nfs;
    struct old_ids *old_ids;
    struct parallelism parallelism;
    const char *kernel_method;
    bool stopping;
};

struct source {
    const struct route_context *context;
    char *name;
    bool served; /* if false, it is used only to resolve paths that lead to another source */
    enum mount_class class;
    bool is_fuse;
    struct health health;
    struct pacer pacer;

    struct backend *local; /* NULL for a URL */
    struct backend *nfs;   /* for a mount, made on first use */
    struct nfs_export export;
    _Atomic bool over_libnfs;
};

/* Takes ownership of the strings in `export`. */
struct source *route_new_url(const struct route_context *context, const char *name,
                             struct nfs_export *export);

/* `mount` may be NULL. */
struct source *route_new_mount(const struct route_context *context, const char *name,
                               const struct mount *mount, bool served);
void route_free(struct source *source);

void route_submit(struct source *source, struct query *query);
void route_tick(struct source *source);
void route_stop(struct source *source);

/* On the loop thread. */
void route_report(struct source *source, struct source_report *report);
