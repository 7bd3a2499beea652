#include "client/connection/link.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_IDLE = 8,
    QUIET_SECONDS = 1,
    PROBE_SECONDS = 2,
};

/*
 * Every fd is opened and closed under this lock, and its link is on this list while it is open. So
 * a forked child can close all of them. An fd left open in the child would keep the parent's
 * session alive, or keep a segment in memory.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct link *links;

static void close_fds(struct link *link)
{
    while (link->fd_count)
        close(link->fds[--link->fd_count]);
}

static uint64_t socket_inode(int fd)
{
    struct stat about;

    return fd >= 0 && fstat(fd, &about) == 0 && S_ISSOCK(about.st_mode) ? about.st_ino : 0;
}

/*
 * A program that does not know of us may close our socket, and reuse its number: a shell's
 * `exec 4<file` does. We must then neither write to that number nor close it.
 */
static bool owns_socket(const struct link *link)
{
    return link->fd >= 0 && socket_inode(link->fd) == link->inode;
}

static void close_all(struct link *link)
{
    close_fds(link);
    if (owns_socket(link))
        close(link->fd);
    link->fd = -1;
}

static void lock_links(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_links(void)
{
    pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void)
{
    for (struct link *link = links; link; link = link->next)
        close_all(link);
    unlock_links();
}

/*
 * This is registered before the handlers in session.c. fork() then takes the session's lock first
 * and this lock second, which is the order that all other code uses.
 */
__attribute__((constructor(101))) static void watch_forks(void)
{
    pthread_atfork(lock_links, unlock_links, after_fork_in_child);
}

int link_open(const struct address *address, struct link **opened, struct call *call)
{
    int status = 0;

    call->reached = address_was_reached(address);
    if (address->kind == ADDRESS_USER)
        status = address_check_directory(address, false, &call->error);
    if (status < 0)
        return status;

    struct link *link = calloc(1, sizeof *link);
    if (!link)
        return call_out_of_memory(call);
    link->address = *address;
    lock_links();
    link->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (link->fd < 0)
        status = error_from_errno(&call->error, "cannot make a socket");
    link->inode = socket_inode(link->fd);
    link->next = links;
    links = link;
    unlock_links();

    if (link->fd >= 0 && connect(link->fd, &address->socket, sizeof address->socket) < 0)
        status = error_set(&call->error, -EHOSTDOWN, "no daemon answers at %s: %s",
                           address->socket.sun_path, strerror(errno));
    if (status < 0)
        link_close(link);
    else
        *opened = link;
    return status;
}

static void discard(struct link **place)
{
    struct link *link = *place;

    *place = link->next;
    close_all(link);
    free(link);
}

void link_close(struct link *link)
{
    if (!link)
        return;
    lock_links();
    struct link **place = &links;
    while (*place != link)
        place = &(*place)->next;
    discard(place);
    unlock_links();
}

struct link *link_take_idle(uint64_t instance)
{
    struct link *found = NULL;
    unsigned spare = 0;

    lock_links();
    for (struct link **place = &links; *place;) {
        struct link *link = *place;

        if (link->idle &&
            (link->instance != instance || ++spare > MAX_IDLE || (!found && !owns_socket(link)))) {
            discard(place);
            continue;
        }
        if (link->idle && !found) {
            link->idle = false;
            found = link;
        }
        place = &link->next;
    }
    unlock_links();
    return found;
}

void link_make_idle(struct link *link)
{
    lock_links();
    close_fds(link);
    link->idle = true;
    unlock_links();
}

void link_close_fds(struct link *link)
{
    lock_links();
    close_fds(link);
    unlock_links();
}

int link_take_fd(struct link *link)
{
    lock_links();
    int fd = link->fds[--link->fd_count];
    unlock_links();
    return fd;
}

static int link_break(struct link *link, int status)
{
    lock_links();
    close_all(link);
    unlock_links();
    return status;
}

static int lost(struct call *call)
{
    return error_set(&call->error, -EHOSTDOWN, "the connection to the daemon was lost");
}

static bool daemon_answers(const struct address *address)
{
    struct link *link = NULL;
    struct call probe;

    call_init(&probe, 0);
    probe.interrupted = NULL;
    probe.timeout = PROBE_SECONDS;

    bool answers = link_dial(address, &link, &probe) == 0;
    link_close(link);
    return answers;
}

/*
 * With FC_NO_WAIT, a call fails if the daemon is stuck but still waits for a slow fetch. To find
 * out which it is, it checks whether the daemon answers on a second connection.
 */
static int wait_for(const struct link *link, short events, struct call *call)
{
    int status;

    while ((status = call_poll(call, link->fd, events, QUIET_SECONDS)) == -EAGAIN)
        if (call->flags & FC_NO_WAIT && !daemon_answers(&link->address))
            return error_set(&call->error, -EHOSTDOWN, "the daemon at %s does not answer",
                             link->address.socket.sun_path);
    return status;
}

/* Skips `count` bytes of the message, and any empty parts. Returns false if nothing is left. */
static bool advance(struct msghdr *message, size_t count)
{
    while (message->msg_iovlen && count >= message->msg_iov->iov_len) {
        count -= message->msg_iov->iov_len;
        message->msg_iov++;
        message->msg_iovlen--;
    }
    if (!message->msg_iovlen)
        return false;
    message->msg_iov->iov_base = (char *)message->msg_iov->iov_base + count;
    message->msg_iov->iov_len -= count;
    return true;
}

int link_send(struct link *link, enum wire_type type, const void *body, size_t size,
              struct call *call)
{
    struct wire_header header = {.magic = WIRE_MAGIC,
                                 .protocol = WIRE_PROTOCOL,
                                 .type = type,
                                 .status = WIRE_KNOWS_MOUNTS,
                                 .size = size};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)body, size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};

    if (link->fd < 0 || !owns_socket(link))
        return link_break(link, lost(call));
    if (size > WIRE_MAX_REQUEST)
        return error_set(&call->error, -E2BIG, "the request is over the limit of %d MiB",
                         WIRE_MAX_REQUEST >> 20);
    for (;;) {
        ssize_t sent = sendmsg(link->fd, &message, MSG_NOSIGNAL);
        int status = 0;

        /* A daemon that refuses a connection closes it, and its reason is waiting to be read. */
        if (sent < 0 && errno == EPIPE)
            return 0;
        if (sent < 0)
            status = errno == EAGAIN ? wait_for(link, POLLOUT, call) : lost(call);
        else if (!advance(&message, (size_t)sent))
            return 0;
        if (status < 0)
            return link_break(link, status);
    }
}

/* Like recvmsg(), and stores any received fds in the link. */
static ssize_t receive_with_fds(struct link *link, struct msghdr *message)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof link->fds)];
    } control;

    message->msg_control = &control;
    message->msg_controllen = sizeof control;
    lock_links();
    ssize_t count = recvmsg(link->fd, message, MSG_CMSG_CLOEXEC);
    struct cmsghdr *rights = count > 0 ? CMSG_FIRSTHDR(message) : NULL;
    if (rights && rights->cmsg_type == SCM_RIGHTS) {
        close_fds(link);
        link->fd_count = (unsigned)((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
        memcpy(link->fds, CMSG_DATA(rights), link->fd_count * sizeof(int));
    }
    unlock_links();
    message->msg_control = NULL;
    return count;
}

static int receive(struct link *link, struct iovec *parts, size_t count, bool with_fds,
                   struct call *call)
{
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};
    size_t received = 0;

    if (link->fd < 0)
        return lost(call);
    while (advance(&message, received)) {
        ssize_t result =
            with_fds ? receive_with_fds(link, &message) : recvmsg(link->fd, &message, 0);

        received = result > 0 ? (size_t)result : 0;
        if (result > 0)
            continue;
        int status = result < 0 && errno == EAGAIN ? wait_for(link, POLLIN, call) : lost(call);
        if (status < 0)
            return status;
    }
    return 0;
}

static int receive_header(struct link *link, struct wire_header *header, struct call *call)
{
    int status = receive(link, &(struct iovec){header, sizeof *header}, 1, true, call);

    if (status < 0)
        return status;
    if (header->magic != WIRE_MAGIC || header->size > PTRDIFF_MAX)
        return error_set(&call->error, -EPROTO, "what answers on the socket is not featurecached");
    if (header->protocol != WIRE_PROTOCOL)
        return error_set(&call->error, -EPROTO,
                         "the daemon speaks protocol %u and this library speaks %d",
                         header->protocol, WIRE_PROTOCOL);
    if (header->fd_count != link->fd_count)
        return error_set(&call->error, -EMFILE, "too many open files to receive shared memory");
    return 0;
}

static int receive_body(struct link *link, size_t size, char **body, struct call *call)
{
    char *bytes = malloc(size + 1);

    if (!bytes)
        return call_out_of_memory(call);
    bytes[size] = '\0';

    int status = receive(link, &(struct iovec){bytes, size}, 1, false, call);
    if (status < 0)
        free(bytes);
    else
        *body = bytes;
    return status;
}

static int receive_in_place(struct link *link, const struct link_reply *reply, struct call *call)
{
    struct iovec parts[] = {reply->into[0], reply->into[1]};

    if (reply->size < parts[0].iov_len || reply->size - parts[0].iov_len > parts[1].iov_len)
        return error_set(&call->error, -EPROTO, "the daemon's reply has the wrong size");
    parts[1].iov_len = reply->size - parts[0].iov_len;
    return receive(link, parts, 2, false, call);
}

int link_receive(struct link *link, struct link_reply *reply, struct call *call)
{
    struct wire_header header = {0};
    char *body = NULL;

    int status = receive_header(link, &header, call);
    if (status < 0)
        return link_break(link, status);

    reply->size = header.size;
    if (header.status >= 0 && reply->into[0].iov_base)
        status = receive_in_place(link, reply, call);
    else
        status = receive_body(link, header.size, &body, call);
    if (status < 0)
        return link_break(link, status);

    if (header.status >= 0) {
        reply->body = body;
        return 0;
    }
    error_set(&call->error, header.status, "%s", body);
    free(body);
    return header.status;
}

int link_dial(const struct address *address, struct link **dialled, struct call *call)
{
    struct link_reply reply = {0};
    struct link *link = NULL;

    int status = link_open(address, &link, call);
    if (!link)
        return status;
    status = link_send(link, WIRE_SEGMENTS, NULL, 0, call);
    if (status == 0)
        status = link_receive(link, &reply, call);
    free(reply.body);
    if (status < 0) {
        link_close(link);
        return status;
    }
    address_mark_reached(address);
    *dialled = link;
    return 0;
}
