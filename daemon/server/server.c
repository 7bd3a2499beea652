#include "daemon/server/server.h"

#include <errno.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/common/alloc.h"
#include "daemon/server/caller.h"
#include "daemon/server/peer.h"
#include "daemon/server/requests.h"
#include "proto/units.h"

enum {
    MAX_CONNECTIONS_PER_USER = 8192,
    OVERFLOW_UID = 65534, /* what the kernel reports for a uid that our namespace lacks */
    SEND_BUFFER = 4 << 20,
};

static const struct timeval TICK = {.tv_usec = 100000};

/* How long a reply may go unread while others wait for the memory that it holds. */
static const double UNREAD_SECONDS = 0.5;

static bool sees_every_uid(void)
{
    FILE *map = fopen("/proc/self/uid_map", "re");
    char line[64] = "";
    bool is_whole = !map || (fgets(line, sizeof line, map) && strstr(line, " 4294967295"));

    if (map)
        fclose(map);
    return is_whole;
}

static int admit(const struct server *server, uid_t uid, struct error *error)
{
    size_t count = 0;

    if (uid == OVERFLOW_UID && !server->sees_every_uid)
        return error_set(error, -EPERM, "your uid has no mapping in the daemon's user namespace");
    if (server->cache->catalog.settings->user && uid != geteuid())
        return error_set(error, -EPERM, "this daemon serves only uid %u", geteuid());
    list_for_each (peer, &server->peers, struct peer, link)
        count += peer->client->principal->identity.uid == uid;
    if (count >= MAX_CONNECTIONS_PER_USER)
        return error_set(error, -EUSERS, "uid %u has %zu connections, which is the limit", uid,
                         count);
    return 0;
}

/*
 * If the daemon is not allowed to see the client's mounts, `hidden-mounts` decides. If it has
 * merely run out of fds, it must refuse the client rather than skip the check.
 */
static int read_mounts(const struct server *server, pid_t pid, struct mount_view **view,
                       struct error *error)
{
    const struct catalog *catalog = &server->cache->catalog;

    *view = sources_watch_mounts(catalog->sources, pid);
    if (!*view && (errno == EMFILE || errno == ENFILE))
        return error_set(error, -EHOSTDOWN, "the daemon has too many open files");
    if (*view || !catalog->settings->refuses_hidden_mounts)
        return 0;
    return error_set(error, -EPERM,
                     "hidden-mounts is refuse, and the daemon cannot see this process's mounts: %s",
                     pid ? "its /proc does not show the process"
                         : "it must run in the host's pid namespace (hostPID)");
}

void server_adopt(struct server *server, int fd)
{
    struct identity identity = {0};
    struct mount_view *view;
    struct error error;
    pid_t pid = 0;

    if (caller_identify(fd, server->cache->catalog.settings->user, &identity, &pid, &error) < 0 ||
        admit(server, identity.uid, &error) < 0 || read_mounts(server, pid, &view, &error) < 0) {
        peer_log_refusal(server, pid, &error);
        peer_send_last_error(fd, 0, &error);
        close(fd);
    } else {
        setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER}, sizeof(int));
        peer_new(server, fd, client_new(&server->cache->catalog, &identity, pid, view));
    }
    free(identity.groups);
}

static void on_accepted(struct evconnlistener *listener, evutil_socket_t fd,
                        struct sockaddr *address, int length, void *server)
{
    server_adopt(server, fd);
}

/* The daemon has probably run out of fds. New clients wait in the backlog until the next tick. */
static void on_accept_failed(struct evconnlistener *listener, void *server)
{
    struct error error;

    error_from_errno(&error, "cannot accept");
    peer_log_refusal(server, 0, &error);
    evconnlistener_disable(listener);
}

static void on_tick(evutil_socket_t fd, short events, void *argument)
{
    struct server *server = argument;
    double idle_exit = server->cache->catalog.settings->idle_exit;
    double now = clock_now();

    if (server->listener)
        evconnlistener_enable(server->listener);
    /*
     * Disconnect a client whose unread reply holds buffers that others need. If it was only
     * suspended, it reconnects and asks again.
     */
    list_for_each (peer, &server->peers, struct peer, link)
        if (peer_holds_buffers(peer) && heap_budget_has_waiters(&server->cache->io.heap) &&
            now - peer->wrote_at > UNREAD_SECONDS)
            peer_close(peer);

    if (!list_is_empty(&server->peers) || cache_has_work(server->cache)) {
        server->active_at = now;
    } else if (idle_exit > 0 && now - server->active_at >= idle_exit) {
        log_info("idle for %s", units_time(idle_exit).text);
        event_base_loopexit(server->loop, NULL);
    }
}

struct server *server_new(struct event_base *loop, struct cache *cache, int listening_fd)
{
    struct server *server = alloc_one(struct server);

    server->loop = loop;
    server->cache = cache;
    server->handle_request = requests_handle;
    server->active_at = clock_now();
    server->sees_every_uid = sees_every_uid();
    list_init(&server->peers);
    server->ticker = alloc_check(event_new(loop, -1, EV_PERSIST, on_tick, server));
    event_add(server->ticker, &TICK);
    if (listening_fd >= 0) {
        server->listener = alloc_check(
            evconnlistener_new(loop, on_accepted, server, LEV_OPT_CLOSE_ON_EXEC, 0, listening_fd));
        evconnlistener_set_error_cb(server->listener, on_accept_failed);
    }
    return server;
}

void server_stop(struct server *server)
{
    if (!server)
        return;
    event_free(server->ticker);
    if (server->listener)
        evconnlistener_free(server->listener);
    list_for_each (peer, &server->peers, struct peer, link)
        peer_close(peer);
}

void server_free(struct server *server)
{
    free(server);
}
