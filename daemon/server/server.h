/* Accepts connections, asks the kernel who made each, and limits their number. */
#pragma once

#include <sys/types.h>

#include "daemon/cache/cache.h"

struct peer;

struct server {
    struct event_base *loop;
    struct cache *cache;
    struct evconnlistener *listener;
    struct event *ticker;
    void (*handle_request)(struct peer *peer);
    struct list peers;
    double active_at; /* when it last had a peer, a job or a pin */
    double logged_at;
    bool sees_every_uid; /* false inside a user namespace */
};

/* Borrows the listening socket, which may be -1. */
struct server *server_new(struct event_base *loop, struct cache *cache, int listening_fd);

/* Takes a connected, non-blocking socket. */
void server_adopt(struct server *server, int fd);

/* Closes every connection. Handlers in flight still use it, so free it once the cache is quiet. */
void server_stop(struct server *server);
void server_free(struct server *server);
