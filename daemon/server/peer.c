#include "daemon/server/peer.h"

#include <errno.h>
#include <event2/event.h>
#include <limits.h>
#include <linux/sockios.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/cache/results/decoding.h"
#include "daemon/common/alloc.h"
#include "daemon/server/server.h"
#include "proto/result_name.h"

/* The most to read or write at once, so that a large message does not delay other clients. */
enum { TURN_BYTES = 1 << 20 };

static void on_ready(evutil_socket_t fd, short events, void *argument);

static void enter(struct peer *peer, enum peer_state state)
{
    peer->state = state;
    event_del(peer->event);
    event_assign(peer->event, peer->server->loop, peer->fd,
                 (state == PEER_WRITING ? EV_WRITE : EV_READ) | EV_PERSIST, on_ready, peer);
    event_add(peer->event, NULL);
}

void peer_new(struct server *server, int fd, struct client *client)
{
    struct peer *peer = alloc_one(struct peer);

    peer->server = server;
    peer->cache = server->cache;
    peer->client = client;
    peer->fd = fd;
    peer->event = alloc_check(event_new(server->loop, fd, 0, on_ready, peer));
    peer->reply = alloc_check(evbuffer_new());
    list_append(&server->peers, &peer->link);
    enter(peer, PEER_READING);
}

static void peer_free(struct peer *peer)
{
    evbuffer_free(peer->reply);
    pins_end_with(&peer->cache->pins, peer->client);
    if (peer->decoding)
        decoding_release(peer->decoding);
    free(peer->decoding);
    client_free(peer->client);
    free(peer->body);
    free(peer);
}

void peer_close(struct peer *peer)
{
    event_free(peer->event);
    close(peer->fd);
    list_remove(&peer->link);
    client_leave(peer->client);
    peer->server->active_at = clock_now();
    if (peer->state == PEER_HANDLING)
        peer->state = PEER_CLOSED;
    else
        peer_free(peer);
}

static struct wire_header reply_header(uint16_t type, int status, size_t size)
{
    return (struct wire_header){WIRE_MAGIC, WIRE_PROTOCOL, type, status, 0, size};
}

void peer_send_last_error(int fd, uint16_t type, const struct error *error)
{
    struct wire_header header = reply_header(type, error->code, strlen(error->text));
    struct iovec parts[] = {{&header, sizeof header}, {(char *)error->text, header.size}};

    sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void peer_log_refusal(struct server *server, pid_t pid, const struct error *error)
{
    if (clock_now() - server->logged_at < 1)
        return;
    server->logged_at = clock_now();
    log_warning("dropped a connection from pid %d: %s", pid, error->text);
}

static void drop(struct peer *peer, const struct error *error)
{
    peer_log_refusal(peer->server, peer->client->pid, error);
    peer_send_last_error(peer->fd, peer->header.type, error);
    peer_close(peer);
}

static void write_reply(struct peer *peer)
{
    bool is_broken = evbuffer_get_length(peer->reply) &&
                     evbuffer_write_atmost(peer->reply, peer->fd, TURN_BYTES) < 0 &&
                     errno != EAGAIN && errno != EINTR;

    peer->wrote_at = clock_now();
    if (is_broken) {
        peer->state = PEER_WRITING;
        peer_close(peer);
    } else if (!evbuffer_get_length(peer->reply)) {
        enter(peer, PEER_READING);
    } else if (peer->state != PEER_WRITING) {
        enter(peer, PEER_WRITING);
    }
}

/* Returns false if there is nobody left to reply to. */
static bool end_request(struct peer *peer)
{
    if (peer->state == PEER_CLOSED) {
        peer_free(peer);
        return false;
    }
    free(peer->body);
    peer->body = NULL;
    peer->received = 0;
    return true;
}

static void send_reply(struct peer *peer, int status)
{
    struct wire_header header =
        reply_header(peer->header.type, status, evbuffer_get_length(peer->reply));

    if (!end_request(peer))
        return;
    if (evbuffer_prepend(peer->reply, &header, sizeof header) < 0)
        alloc_check(NULL);
    write_reply(peer);
}

void peer_reply(struct peer *peer)
{
    send_reply(peer, 0);
}

void peer_fail(struct peer *peer, const struct error *error)
{
    evbuffer_drain(peer->reply, evbuffer_get_length(peer->reply));
    peer_append(peer, error->text, strlen(error->text));
    send_reply(peer, error->code);
}

void peer_refuse(struct peer *peer, int status, const char *format, ...)
{
    struct error error = {.code = status};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(error.text, sizeof error.text, format, arguments);
    va_end(arguments);
    peer_fail(peer, &error);
}

static int send_with_fds(int socket, struct wire_header header, const int *fds, size_t count)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(WIRE_MAX_FDS * sizeof(int))];
    } control = {0};
    struct iovec part = {&header, sizeof header};
    struct msghdr message = {
        .msg_iov = &part,
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = CMSG_SPACE(count * sizeof(int)),
    };

    header.fd_count = (uint32_t)count;
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
    memcpy(CMSG_DATA(&control.header), fds, count * sizeof(int));
    return sendmsg(socket, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

void peer_reply_fds(struct peer *peer, const int *fds, size_t count)
{
    struct wire_header header =
        reply_header(peer->header.type, 0, evbuffer_get_length(peer->reply));
    int unread = 0;

    if (!count) {
        peer_reply(peer);
        return;
    }
    /* Fds that sit unread in a socket count against the sender's limit. */
    if (ioctl(peer->fd, SIOCOUTQ, &unread) == 0 && unread > 0) {
        peer_refuse(peer, -EPROTO, "a request came before the last reply was read");
        return;
    }

    int status = send_with_fds(peer->fd, header, fds, count);
    if (status < 0)
        peer_refuse(peer, -EHOSTDOWN, "the daemon cannot pass an fd: %s", strerror(-status));
    else if (end_request(peer))
        write_reply(peer);
}

void peer_append(struct peer *peer, const void *bytes, size_t size)
{
    if (evbuffer_add(peer->reply, bytes, size) < 0)
        alloc_check(NULL);
}

void peer_append_borrowed(struct peer *peer, const void *bytes, size_t size,
                          evbuffer_ref_cleanup_cb release, void *context)
{
    if (evbuffer_add_reference(peer->reply, bytes, size, release, context) < 0)
        alloc_check(NULL);
}

bool peer_path_is_valid(const char *path)
{
    char normal[PATH_MAX];
    size_t length = strlen(path);

    return path[0] == '/' && length < sizeof normal &&
           path_normalize(memcpy(normal, path, length + 1)) == length;
}

bool peer_name_is_valid(const char *name)
{
    const char *tag = result_name_tag(name);
    size_t length = result_name_path_length(name);
    char path[PATH_MAX];

    if (strlen(name) >= sizeof path || (tag && !result_tag_is_valid(tag)))
        return false;
    *(char *)mempcpy(path, name, length) = '\0';
    return peer_path_is_valid(path);
}

bool peer_holds_buffers(const struct peer *peer)
{
    return peer->state == PEER_WRITING ||
           (peer->state == PEER_READING && peer->decoding && peer->decoding->upload);
}

/* Checks as much of the header as has arrived. */
static int check_header(struct peer *peer, struct error *error)
{
    const struct wire_header *header = &peer->header;
    uint32_t magic = WIRE_MAGIC;

    if (memcmp(header, &magic, MIN(peer->received, sizeof magic)) != 0)
        return error_set(error, -EPROTO, "that is not the featurecache protocol");
    if (peer->received < sizeof *header)
        return 0;
    if (header->protocol != WIRE_PROTOCOL)
        return error_set(error, -EPROTONOSUPPORT,
                         "the client speaks protocol %u, and featurecached %s speaks %d",
                         header->protocol, FEATURECACHE_VERSION, WIRE_PROTOCOL);
    if (header->size > WIRE_MAX_REQUEST)
        return error_set(error, -EMSGSIZE, "a request may have at most %d bytes", WIRE_MAX_REQUEST);
    peer->body = malloc(header->size + 1);
    if (!peer->body)
        return error_set(error, -ENOMEM, "the daemon has no memory for the request");
    peer->body[header->size] = '\0';
    return 0;
}

/* Returns false if there is no more for now, or the connection has gone. */
static bool receive(struct peer *peer, void *to, size_t size)
{
    ssize_t count = recv(peer->fd, to, MIN(size, TURN_BYTES), 0);
    struct error error;

    if (count > 0) {
        peer->received += (size_t)count;
        return true;
    }
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    error_set(&error, -EPROTO, "the request was cut short");
    if (peer->received)
        drop(peer, &error);
    else
        peer_close(peer);
    return false;
}

static void read_request(struct peer *peer)
{
    size_t header_size = sizeof peer->header;
    struct error error;

    if (peer->received < header_size) {
        if (!receive(peer, (char *)&peer->header + peer->received, header_size - peer->received))
            return;
        if (check_header(peer, &error) < 0) {
            drop(peer, &error);
            return;
        }
        if (peer->received < header_size)
            return;
    }

    size_t have = peer->received - header_size;
    if (have < peer->header.size && !receive(peer, peer->body + have, peer->header.size - have))
        return;
    if (peer->received == header_size + peer->header.size) {
        enter(peer, PEER_HANDLING);
        peer->server->handle_request(peer);
    }
}

/* EV_CLOSED would be simpler, but libevent spins on it if the peer left a reply unread. */
static void check_for_disconnect(struct peer *peer)
{
    ssize_t count = recv(peer->fd, &(char){0}, 1, MSG_PEEK);

    if (count > 0)
        event_del(peer->event); /* its next request has come early, and must wait */
    else if (count == 0 || errno != EAGAIN)
        peer_close(peer);
}

static void on_ready(evutil_socket_t fd, short events, void *argument)
{
    struct peer *peer = argument;

    if (peer->state == PEER_READING)
        read_request(peer);
    else if (peer->state == PEER_WRITING)
        write_reply(peer);
    else
        check_for_disconnect(peer);
}
