#include "daemon/source/route.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/common/alloc.h"
#include "daemon/source/local/backend.h"
#include "daemon/source/nfs/backend.h"

static struct source *source_new(const struct route_context *context, const char *name)
{
    struct source *source = alloc_one(struct source);

    source->context = context;
    source->name = alloc_string(name);
    health_init(&source->health, source->name);
    pacer_init(&source->pacer);
    return source;
}

struct source *route_new_url(const struct route_context *context, const char *name,
                             struct nfs_export *export)
{
    struct source *source = source_new(context, name);

    source->over_libnfs = true;
    source->served = true;
    source->class = MOUNT_NFS;
    source->export = *export;
    *export = (struct nfs_export){0};
    source->nfs = nfs_backend_new(context->nfs, &source->export, NULL, &source->health);
    return source;
}

struct source *route_new_mount(const struct route_context *context, const char *name,
                               const struct mount *mount, bool served)
{
    struct source *source = source_new(context, name);
    struct error error;

    source->served = served;
    source->class = mount ? mount->class : MOUNT_REMOTE;
    source->is_fuse = mount && mount->is_fuse;
    source->local = local_backend_new(context->inbox, &context->parallelism,
                                      source->class != MOUNT_LOCAL, &source->health);
    if (served && source->class == MOUNT_NFS) {
        source->over_libnfs = mount_export(mount, &source->export, &error) == 0;
        if (!source->over_libnfs)
            health_set_fallback(&source->health, error.text);
    }
    return source;
}

void route_free(struct source *source)
{
    backend_free(source->local);
    backend_free(source->nfs);
    nfs_export_clear(&source->export);
    health_clear(&source->health);
    free(source->name);
    free(source);
}

/*
 * The fallback is permanent. libnfs and the kernel give different ids for one file, so every switch
 * would fetch the files again.
 */
static void fall_back(struct source *source, const char *cause)
{
    if (!source->over_libnfs)
        return;
    source->over_libnfs = false;
    health_set_fallback(&source->health, cause);
    backend_stop(source->nfs);
}

static void dispatch(struct source *source, struct query *query)
{
    if (source->context->stopping)
        query_finish(query, -ECANCELED, NULL);
    else if (source->class == MOUNT_PSEUDO)
        query_finish(query, -EXDEV, "files that the kernel makes up, as in /proc, are not served");
    else if (source->over_libnfs && !query->checks_mount_point)
        backend_submit(source->nfs, query);
    else
        backend_submit(source->local, query);
}

static void dispatch_paced(struct source *source)
{
    for (struct query *query; (query = pacer_next(&source->pacer, source->context->stopping));)
        dispatch(source, query);
}

static void on_mount_point_reached(struct source *source, struct query *query)
{
    if (query->node.kind != NODE_DIRECTORY)
        fall_back(source, "it is a single file");
    if (source->over_libnfs && !source->nfs && !source->context->stopping)
        source->nfs = nfs_backend_new(source->context->nfs, &source->export, &query->node.file,
                                      &source->health);
    query->checks_mount_point = query->accepts_cached = false;
    query->node = (struct node){0};
}

static void on_answer(struct task *task)
{
    struct query *query = container_of(task, struct query, task);
    struct source *source = query->source;
    bool again = false;

    if (query->checks_mount_point && !query->status) {
        on_mount_point_reached(source, query);
        again = true;
    } else if (source->local && !source->context->stopping) {
        if (query->needs_fallback)
            fall_back(source, query->reason);
        /* A fallback cancels the queries that libnfs still had, so those are sent again too. */
        again = query->needs_fallback || query->status == -ECANCELED;
    }
    if (again) {
        query->needs_fallback = false;
        query_clear(query);
        dispatch(source, query);
        return;
    }

    if (pacer_applies_to(query))
        pacer_end(&source->pacer, query);
    if (query->kind == QUERY_READ && !query->status)
        source->health.bytes += query->read->length;
    else if (query->kind == QUERY_READ && query->status != -ESTALE && query->status != -ECANCELED)
        source->health.errors++;
    query->done(query);
}

void route_submit(struct source *source, struct query *query)
{
    query->source = source;
    query->inbox = source->context->inbox;
    query->task.done = on_answer;
    query->timeout = MAX(query->timeout, QUERY_MIN_TIMEOUT);
    /* A FUSE file may get a new handle whenever the kernel has forgotten its inode. */
    query->ignores_handles = source->is_fuse;
    query->checks_mount_point =
        source->local && source->over_libnfs && query->kind == QUERY_FIND && !query->parent;
    /*
     * The first check makes the kernel ask the server. So if the handshake then fails, the server
     * is up but closed to libnfs, and it is right to fall back.
     */
    query->accepts_cached = query->checks_mount_point && source->nfs;
    if (pacer_applies_to(query)) {
        pacer_add(&source->pacer, query);
        dispatch_paced(source);
    } else {
        dispatch(source, query);
    }
}

void route_tick(struct source *source)
{
    dispatch_paced(source);
    backend_tick(source->local);
    backend_tick(source->nfs);
}

void route_stop(struct source *source)
{
    dispatch_paced(source);
    backend_stop(source->local);
    backend_stop(source->nfs);
}

void route_report(struct source *source, struct source_report *report)
{
    health_report(&source->health, report);
    report->method = source->over_libnfs ? "libnfs" : source->context->kernel_method;
}
