/*
 * The loop's door to this layer. Requests cross to one thread that owns the router, the walks and
 * every back end's queues, so none of those needs a lock. Only bytes and system calls move on
 * other threads.
 */
#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>

#include "daemon/base/ring.h"
#include "daemon/common/alloc.h"
#include "daemon/source/resolve/resolution.h"
#include "daemon/source/source.h"

static const struct timeval TICK = {.tv_usec = 100000};

struct sources {
    struct inbox *inbox; /* the loop's */
    bool stopped;

    struct runner home;
    struct runner network[NFS_THREADS];
    struct route_context context;
    struct router *router;
    struct event *ticker;
    struct task stop;
    bool ready;
    struct list early; /* requests that came before the router was ready */

    pthread_mutex_t lock;
    pthread_cond_t emptied;
    size_t away; /* tasks that the loop has sent and that have not been sent back */
};

/* One request's trip there and back. */
struct trip {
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
    free(entry->reason);
    entry->name = entry->path = entry->reason = NULL;
}

void source_entries_free(struct source_entry *entries, size_t count)
{
    for (size_t i = 0; entries && i < count; i++)
        source_entry_clear(&entries[i]);
    free(entries);
}

static void count_away(struct sources *sources, int change)
{
    pthread_mutex_lock(&sources->lock);
    sources->away += (size_t)change;
    if (!sources->away)
        pthread_cond_signal(&sources->emptied);
    pthread_mutex_unlock(&sources->lock);
}

static void on_back(struct task *task)
{
    struct trip *trip = container_of(task, struct trip, task);

    if (trip->resolve)
        trip->resolve->done(trip->resolve);
    else if (trip->list)
        trip->list->done(trip->list);
    else
        trip->read->done(trip->read);
    free(trip);
}

static void send_back(void *owner)
{
    struct trip *trip = owner;
    struct sources *sources = trip->sources;

    trip->task.done = on_back;
    inbox_post(sources->inbox, &trip->task);
    count_away(sources, -1);
}

static void on_read(struct query *query)
{
    struct trip *trip = container_of(query, struct trip, query);

    trip->read->status = query->status;
    query_clear(query);
    send_back(trip);
}

static void on_arrival(struct task *task)
{
    struct trip *trip = container_of(task, struct trip, task);
    struct sources *sources = trip->sources;

    if (!sources->ready) {
        list_append(&sources->early, &task->link);
    } else if (trip->resolve) {
        walk_resolve(sources->router, trip->resolve, send_back, trip);
    } else if (trip->list) {
        walk_list(sources->router, trip->list, send_back, trip);
    } else {
        trip->query = (struct query){.kind = QUERY_READ,
                                     .as = trip->read->as,
                                     .timeout = trip->read->timeout,
                                     .path = trip->read->path,
                                     .done = on_read,
                                     .read = trip->read};
        route_submit(trip->read->file->source, &trip->query);
    }
}

static void on_ready(void *owner)
{
    struct sources *sources = owner;

    sources->ready = true;
    for (struct task *task; (task = list_pop(&sources->early, struct task, link));)
        on_arrival(task);
}

static void depart(struct sources *sources, struct trip plan)
{
    struct trip *trip = alloc_one(struct trip);

    *trip = plan;
    trip->sources = sources;
    trip->task.done = on_arrival;
    count_away(sources, 1);
    if (sources->stopped)
        send_back(trip);
    else
        inbox_post(sources->home.inbox, &trip->task);
}

void sources_resolve(struct sources *sources, struct source_resolve *request)
{
    if (sources->stopped) {
        request->entries = alloc_zeroed(request->count + 1, sizeof *request->entries);
        for (size_t i = 0; i < request->count; i++)
            request->entries[i].status = -ECANCELED;
    }
    depart(sources, (struct trip){.resolve = request});
}

void sources_list(struct sources *sources, struct source_list *request)
{
    request->entries = NULL;
    request->count = 0;
    request->error.code = 0;
    if (sources->stopped)
        error_set(&request->error, -ECANCELED, "%s: the daemon is stopping", request->path);
    depart(sources, (struct trip){.list = request});
}

void sources_read(struct sources *sources, struct source_read *request)
{
    request->status = -ECANCELED;
    depart(sources, (struct trip){.read = request});
}

bool sources_report(const struct sources *sources, size_t position, struct source_report *report)
{
    return router_report(sources->router, position, report);
}

bool sources_see_same_file(const struct sources *sources, const struct mount_table *theirs,
                           const char *path)
{
    return router_sees_same_file(sources->router, theirs, path);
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
    count_away(sources, -1);
}

static int start(struct sources *sources, const struct sources_options *options,
                 struct error *error)
{
    int status = runner_init(&sources->home, error);

    for (size_t i = 0; !status && i < NFS_THREADS; i++)
        status = runner_init(&sources->network[i], error);
    if (status)
        return status;
    sources->context = (struct route_context){
        .nfs = {.inbox = sources->home.inbox,
                .threads = sources->network,
                .connections = options->connections ? options->connections : 1},
        .kernel_method = ring_is_available() ? "io_uring" : "pread",
    };
    status = router_new(&sources->context, options, on_ready, sources, &sources->router, error);
    for (size_t i = 0; !status && i < NFS_THREADS; i++)
        status = runner_start(&sources->network[i], "fc-nfs", error);
    if (status)
        return status;

    sources->ticker = alloc_check(event_new(sources->home.loop, -1, EV_PERSIST, on_tick, sources));
    event_add(sources->ticker, &TICK);
    event_active(sources->ticker, EV_TIMEOUT, 0);
    return runner_start(&sources->home, "fc-sources", error);
}

int sources_new(struct event_base *loop, struct inbox *inbox, const struct sources_options *options,
                struct sources **sources, struct error *error)
{
    struct sources *new = alloc_one(struct sources);

    new->inbox = inbox;
    new->stop.done = on_stop;
    list_init(&new->early);
    pthread_mutex_init(&new->lock, NULL);
    pthread_cond_init(&new->emptied, NULL);

    int status = start(new, options, error);
    if (status)
        sources_free(new);
    else
        *sources = new;
    return status;
}

/* Waits for our own threads to let go of the callers' buffers, but for no server or mount. */
void sources_stop(struct sources *sources)
{
    if (sources->stopped || !sources->home.running)
        return;
    sources->stopped = true;
    count_away(sources, 1);
    inbox_post(sources->home.inbox, &sources->stop);
    pthread_mutex_lock(&sources->lock);
    while (sources->away)
        pthread_cond_wait(&sources->emptied, &sources->lock);
    pthread_mutex_unlock(&sources->lock);
}

void sources_free(struct sources *sources)
{
    if (!sources)
        return;
    sources_stop(sources);
    for (size_t i = 0; i < NFS_THREADS; i++)
        runner_end(&sources->network[i]);
    runner_end(&sources->home);
    router_free(sources->router);
    if (sources->ticker)
        event_free(sources->ticker);
    for (size_t i = 0; i < NFS_THREADS; i++)
        runner_clear(&sources->network[i]);
    runner_clear(&sources->home);
    free(sources);
}
