/*
 * Passes requests from the loop thread to the sources' thread, and passes the answers back. The
 * sources' thread owns the router, the resolutions and the queues of every back end, so those need
 * no locks. Other threads only transfer bytes and make system calls.
 */
#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>

#include "daemon/base/ring.h"
#include "daemon/common/alloc.h"
#include "daemon/source/nfs/context.h"
#include "daemon/source/resolve/mount_view_state.h"
#include "daemon/source/resolve/resolution.h"
#include "daemon/source/source.h"
#include "proto/cpus.h"

static const struct timeval TICK = {.tv_usec = 100000};

struct sources {
    struct inbox *inbox; /* the loop's */
    bool stopped;

    struct loop_thread thread;
    struct nfs_context nfs;
    struct old_ids old_ids;
    struct route_context context;
    struct router *router;
    struct event *ticker;
    struct task stop;
    bool ready;
    struct list deferred; /* requests that came before the router was ready */

    pthread_mutex_t lock;
    pthread_cond_t none_in_flight;
    size_t in_flight; /* tasks that the loop has sent and that have not been sent back */
};

/* Carries one request to the sources' thread and back. One of its three requests is set. */
struct handoff {
    struct task task;
    struct sources *sources;
    struct source_resolve *resolve;
    struct source_list *list;
    struct source_read *read;
    struct query query;
};

void source_entry_clear(struct source_entry *entry)
{
    free(entry->name);
    free(entry->path);
    free(entry->client_path);
    free(entry->reason);
    entry->name = entry->path = entry->client_path = entry->reason = NULL;
}

void source_entries_free(struct source_entry *entries, size_t count)
{
    for (size_t i = 0; entries && i < count; i++)
        source_entry_clear(&entries[i]);
    free(entries);
}

static void count_in_flight(struct sources *sources, int change)
{
    pthread_mutex_lock(&sources->lock);
    sources->in_flight += (size_t)change;
    if (!sources->in_flight)
        pthread_cond_signal(&sources->none_in_flight);
    pthread_mutex_unlock(&sources->lock);
}

static void on_returned(struct task *task)
{
    struct handoff *handoff = container_of(task, struct handoff, task);

    if (handoff->resolve)
        handoff->resolve->done(handoff->resolve);
    else if (handoff->list)
        handoff->list->done(handoff->list);
    else
        handoff->read->done(handoff->read);
    free(handoff);
}

static void send_to_loop(void *owner)
{
    struct handoff *handoff = owner;
    struct sources *sources = handoff->sources;

    handoff->task.done = on_returned;
    inbox_post(sources->inbox, &handoff->task);
    count_in_flight(sources, -1);
}

static void on_read(struct query *query)
{
    struct handoff *handoff = container_of(query, struct handoff, query);

    handoff->read->status = query->status;
    query_clear(query);
    send_to_loop(handoff);
}

static void on_arrival(struct task *task)
{
    struct handoff *handoff = container_of(task, struct handoff, task);
    struct sources *sources = handoff->sources;

    if (!sources->ready) {
        list_append(&sources->deferred, &task->link);
    } else if (handoff->resolve) {
        resolution_start_paths(sources->router, handoff->resolve, send_to_loop, handoff);
    } else if (handoff->list) {
        resolution_start_listing(sources->router, handoff->list, send_to_loop, handoff);
    } else {
        handoff->query = (struct query){.kind = QUERY_READ,
                                        .as = handoff->read->as,
                                        .timeout = handoff->read->timeout,
                                        .path = handoff->read->path,
                                        .pace = &handoff->read->pace,
                                        .done = on_read,
                                        .read = handoff->read};
        handoff->query.version = old_ids_inward(&sources->old_ids, &handoff->read->file->version);
        route_submit(handoff->read->file->source, &handoff->query);
    }
}

static void on_ready(void *owner)
{
    struct sources *sources = owner;

    sources->ready = true;
    for (struct task *task; (task = list_pop(&sources->deferred, struct task, link));)
        on_arrival(task);
}

static void send_to_thread(struct sources *sources, struct handoff request)
{
    struct handoff *handoff = alloc_one(struct handoff);

    *handoff = request;
    handoff->sources = sources;
    handoff->task.done = on_arrival;
    count_in_flight(sources, 1);
    if (sources->stopped)
        send_to_loop(handoff);
    else
        inbox_post(sources->thread.inbox, &handoff->task);
}

void sources_resolve(struct sources *sources, struct source_resolve *request)
{
    if (sources->stopped) {
        request->entries = alloc_zeroed(request->count + 1, sizeof *request->entries);
        for (size_t i = 0; i < request->count; i++)
            request->entries[i].status = -ECANCELED;
    }
    send_to_thread(sources, (struct handoff){.resolve = request});
}

void sources_list(struct sources *sources, struct source_list *request)
{
    request->entries = NULL;
    request->count = 0;
    request->error.code = 0;
    if (sources->stopped)
        error_set(&request->error, -ECANCELED, "%s: the daemon is stopping", request->path);
    send_to_thread(sources, (struct handoff){.list = request});
}

void sources_read(struct sources *sources, struct source_read *request)
{
    request->status = -ECANCELED;
    send_to_thread(sources, (struct handoff){.read = request});
}

/* This needs no lock, because the sources' thread uses the ids only for requests. */
bool sources_inherit(struct sources *sources, const struct file_version *version, const char *path)
{
    return old_ids_add(&sources->old_ids, version, path);
}

bool sources_report(const struct sources *sources, size_t position, struct source_report *report)
{
    return router_report(sources->router, position, report);
}

struct mount_view *sources_new_view(struct sources *sources)
{
    return mount_view_new(sources->router);
}

struct mount_view *sources_watch_mounts(struct sources *sources, pid_t pid)
{
    return mount_view_watch(sources->router, pid);
}

static void on_tick(evutil_socket_t fd, short events, void *owner)
{
    struct sources *sources = owner;

    router_tick(sources->router);
}

static void on_stop(struct task *task)
{
    struct sources *sources = container_of(task, struct sources, stop);

    sources->context.stopping = true;
    event_del(sources->ticker);
    router_stop(sources->router);
    count_in_flight(sources, -1);
}

static int start(struct sources *sources, const struct sources_options *options,
                 struct error *error)
{
    struct parallelism parallelism = parallelism_for(cpus_usable(), options->connections);
    int status = loop_thread_init(&sources->thread, error);

    if (!status)
        status = nfs_context_start(&sources->nfs, sources->thread.inbox, options->connections,
                                   parallelism.nfs_read_threads, error);
    if (status)
        return status;
    sources->context = (struct route_context){
        .inbox = sources->thread.inbox,
        .nfs = &sources->nfs,
        .old_ids = &sources->old_ids,
        .parallelism = parallelism,
        .kernel_method = ring_is_available() ? "io_uring" : "pread",
    };
    status = router_new(&sources->context, options, on_ready, sources, &sources->router, error);
    if (status)
        return status;

    sources->ticker =
        alloc_check(event_new(sources->thread.loop, -1, EV_PERSIST, on_tick, sources));
    event_add(sources->ticker, &TICK);
    event_active(sources->ticker, EV_TIMEOUT, 0);
    return loop_thread_start(&sources->thread, "fc-sources", error);
}

int sources_new(struct event_base *loop, struct inbox *inbox, const struct sources_options *options,
                struct sources **sources, struct error *error)
{
    struct sources *new = alloc_one(struct sources);

    new->inbox = inbox;
    new->stop.done = on_stop;
    list_init(&new->deferred);
    pthread_mutex_init(&new->lock, NULL);
    pthread_cond_init(&new->none_in_flight, NULL);

    int status = start(new, options, error);
    if (status)
        sources_free(new);
    else
        *sources = new;
    return status;
}

/*
 * Waits until our threads have stopped using the callers' buffers. It never waits for a server or a
 * mount.
 */
void sources_stop(struct sources *sources)
{
    if (sources->stopped || !sources->thread.running)
        return;
    sources->stopped = true;
    count_in_flight(sources, 1);
    inbox_post(sources->thread.inbox, &sources->stop);
    pthread_mutex_lock(&sources->lock);
    while (sources->in_flight)
        pthread_cond_wait(&sources->none_in_flight, &sources->lock);
    pthread_mutex_unlock(&sources->lock);
}

void sources_free(struct sources *sources)
{
    if (!sources)
        return;
    sources_stop(sources);
    nfs_context_stop(&sources->nfs);
    loop_thread_stop(&sources->thread);
    router_free(sources->router);
    old_ids_clear(&sources->old_ids);
    if (sources->ticker)
        event_free(sources->ticker);
    nfs_context_clear(&sources->nfs);
    loop_thread_clear(&sources->thread);
    free(sources);
}
