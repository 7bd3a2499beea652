/*
 * One client's socket. It reads a request, waits for its handler, writes the reply, and only then
 * reads again. So a client that stops reading delays only its own reply.
 */
#pragma once

#include <event2/buffer.h>

#include "daemon/cache/cache.h"
#include "daemon/cache/catalog/client.h"
#include "proto/wire.h"

enum peer_state {
    PEER_READING,
    PEER_HANDLING,
    PEER_WRITING,
    PEER_CLOSED, /* closed, but its handler has yet to reply */
};

struct peer {
    struct list link;
    struct server *server;
    struct cache *cache;
    struct client *client;
    enum peer_state state;
    int fd;
    struct event *event;

    /* The request, until it is answered. Its body has a NUL after it. */
    struct wire_header header;
    char *body;
    size_t received;

    struct evbuffer *reply; /* the handler appends the reply's body here */
    double wrote_at;

    struct decoding *decoding; /* NULL until its first request about a result */
};

/* Takes the fd and the client. */
void peer_new(struct server *server, int fd, struct client *client);
void peer_close(struct peer *peer);

/*
 * A handler calls one of these, once. The connection may be gone when it returns. The fds are
 * borrowed for the call.
 */
void peer_reply(struct peer *peer);
void peer_reply_fds(struct peer *peer, const int *fds, size_t count);
void peer_fail(struct peer *peer, const struct error *error);
__attribute__((format(printf, 3, 4))) void peer_refuse(struct peer *peer, int status,
                                                       const char *format, ...);

void peer_append(struct peer *peer, const void *bytes, size_t size);

/* Appends without copying. `release` is called once the bytes are sent or discarded. */
void peer_append_borrowed(struct peer *peer, const void *bytes, size_t size,
                          evbuffer_ref_cleanup_cb release, void *context);

/* Logs at most once a second, so that a client cannot flood the log. */
void peer_log_refusal(struct server *server, pid_t pid, const struct error *error);

/* Tells a peer why it is being disconnected. Sends nothing if that would block. */
void peer_send_last_error(int fd, uint16_t type, const struct error *error);

/* Whether a path from a client is absolute, in normal form and short enough. */
bool peer_path_is_valid(const char *path);

/* Whether it is such a path, or the name of a result of one. */
bool peer_name_is_valid(const char *name);

/* Whether it holds memory that only its next read or write can release. */
bool peer_holds_buffers(const struct peer *peer);
