#include "daemon/source/nfs/connection.h"

#include <errno.h>
#include <event2/event.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/common/alloc.h"
#include "daemon/source/nfs/compat.h"
#include "daemon/source/nfs/read_stream.h"
#include "proto/clock.h"

/* A NetApp server takes no more calls at once from one connection. The others wait here. */
enum { MAX_SENT_CALLS = 128 };

static const struct timeval WATCH = {.tv_usec = 200000};

/* A call that is sent during an outage waits at least this long, in case the server is back. */
static const double MIN_ATTEMPT_SECONDS = 0.1;

/*
 * How long a call may stay unanswered, past its silence limit, while its connection answers other
 * calls.
 */
static const double OVERDUE_SECONDS = 60;

/* There are few reserved ports, so an idle connection closes to release its port. */
static const double IDLE_SECONDS = 120;

struct connection {
    struct loop_thread *thread;
    struct inbox *inbox;

    /* Only the network thread uses the rest. */
    struct rpc_context *rpc; /* NULL while closed */
    struct read_stream *reads;
    bool is_reading; /* the socket is with `reads`, and not with libnfs */
    struct endpoint peer;
    bool connected;
    bool broken;
    struct event *readable;
    struct event *writable;
    struct event *watch;
    double last_received_at;
    struct list pending_calls;
    size_t sent; /* of `pending_calls`, including those that have timed out */
    size_t rejected;
};

/*
 * The argument of libnfs's callback. If the call times out, this stays until libnfs has finished
 * with it.
 */
struct pending_call {
    struct list link;
    struct connection *connection;
    struct call *call; /* NULL once the call has timed out */
    struct sent_read read;
    bool is_sent;
    double sent_at;
    double silence_limit;
};

struct closing {
    struct task task;
    struct connection *connection;
};

static void hand_back(struct pending_call *pending)
{
    struct call *call = pending->call;

    pending->call = NULL;
    call->task.done = call->done;
    inbox_post(pending->connection->inbox, &call->task);
}

static void hand_back_unanswered(struct pending_call *pending, enum outcome outcome,
                                 const char *cause)
{
    const struct endpoint *peer = &pending->connection->peer;
    struct call *call = pending->call;

    free(call->text);
    call->text = alloc_printf("%s port %u: %s", peer->address, peer->port, cause);
    call->outcome = outcome;
    hand_back(pending);
}

static void pending_call_free(struct pending_call *pending)
{
    pending->connection->sent -= pending->is_sent;
    list_remove(&pending->link);
    free(pending);
}

/* Closes the connection, and returns all its calls. Never call this inside a libnfs callback. */
static void drop(struct connection *connection, enum outcome outcome, const char *cause)
{
    struct event **events[] = {&connection->readable, &connection->writable, &connection->watch};

    for (size_t i = 0; i < sizeof events / sizeof *events; i++) {
        if (*events[i])
            event_free(*events[i]);
        *events[i] = NULL;
    }
    connection->broken = true;
    if (connection->rpc)
        rpc_destroy_context(connection->rpc);
    connection->rpc = NULL;
    read_stream_free(connection->reads);
    connection->reads = NULL;
    connection->connected = connection->broken = connection->is_reading = false;
    connection->rejected = 0;

    list_for_each (pending, &connection->pending_calls, struct pending_call, link) {
        if (pending->call)
            hand_back_unanswered(pending, outcome, cause);
        pending_call_free(pending);
    }
}

static void on_reply(struct rpc_context *rpc, int status, void *reply, void *owner)
{
    struct pending_call *pending = owner;
    struct call *call = pending->call;
    struct connection *connection = pending->connection;

    if (connection->broken)
        return;
    if (status == RPC_STATUS_SUCCESS) {
        if (call) {
            call->outcome = CALL_ANSWERED;
            call_decode(call, reply);
            hand_back(pending);
        }
        pending_call_free(pending);
    } else if (status == RPC_STATUS_ERROR && call && call->outcome == CALL_PENDING) {
        /*
         * The server may have rejected the call, or the connection may be failing. We know which
         * only after rpc_service() returns.
         */
        call->outcome = CALL_REJECTED;
        call->text = alloc_printf("the server rejected the call: %s", reply ? (char *)reply : "");
        call->status = strstr(call->text, COMPAT_ACCEPTED_ERROR) ? -EIO : -EACCES;
        connection->rejected++;
    } else {
        connection->broken = true;
    }
}

static void on_read_reply(struct sent_read *read)
{
    struct pending_call *pending = container_of(read, struct pending_call, read);

    hand_back(pending);
    pending_call_free(pending);
}

static void on_connect(struct rpc_context *rpc, int status, void *reply, void *owner)
{
    struct connection *connection = owner;

    connection->connected = status == RPC_STATUS_SUCCESS;
    connection->broken |= !connection->connected;
}

static void send_call(struct connection *connection, struct pending_call *pending)
{
    pending->is_sent = true;
    connection->sent++;
    if (connection->is_reading)
        read_stream_queue(connection->reads, &pending->read, pending->call);
    else if (!connection->broken && !call_queue(pending->call, connection->rpc, on_reply, pending))
        connection->broken = true;
    /*
     * The write happens after the other tasks in the inbox, so that their calls are sent together.
     */
    event_active(connection->writable, EV_WRITE, 0);
}

/*
 * If reads and other calls share the connection, they take turns. A turn begins with all the calls
 * of its kind that are waiting. Later calls join it only while none of the other kind is waiting.
 */
static void send_waiting_calls(struct connection *connection)
{
    bool begins_turn = !connection->sent;

    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a call leaves the list before it is freed */
    list_for_each (pending, &connection->pending_calls, struct pending_call, link) {
        if (!connection->connected || connection->sent == MAX_SENT_CALLS)
            break;
        if (pending->is_sent)
            continue;
        if (!pending->call) {
            pending_call_free(pending);
            continue;
        }

        bool is_read = pending->call->procedure == CALL_READ;
        if (!connection->sent)
            connection->is_reading = is_read;
        if (is_read == connection->is_reading)
            send_call(connection, pending);
        else if (!begins_turn)
            break;
    }
}

static void fail(struct connection *connection)
{
    const char *cause = rpc_get_error(connection->rpc);

    if (cause && strstr(cause, COMPAT_FRAGMENT_ERROR))
        drop(connection, CALL_UNREADABLE,
             "the server splits its replies into fragments, which libnfs 6 cannot read");
    else
        drop(connection, CALL_LOST, "the connection was lost");
}

static int socket_error(int fd)
{
    int cause = 0;

    getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    return cause;
}

static void hand_back_rejected(struct connection *connection)
{
    list_for_each (pending, &connection->pending_calls, struct pending_call, link) {
        if (pending->call && pending->call->outcome == CALL_REJECTED) {
            hand_back(pending);
            pending_call_free(pending);
        }
    }
    connection->rejected = 0;
}

/* Receives or sends. Returns false if the connection has failed. */
static bool serve(struct connection *connection, bool receives)
{
    if (connection->is_reading) {
        ssize_t moved = (receives ? read_stream_receive : read_stream_send)(connection->reads);

        if (receives && moved > 0)
            connection->last_received_at = clock_now();
        return moved >= 0;
    }
    if (receives)
        connection->last_received_at = clock_now();
    return !connection->broken && rpc_service(connection->rpc, receives ? POLLIN : POLLOUT) >= 0 &&
           !connection->broken;
}

static void on_socket(evutil_socket_t fd, short events, void *owner)
{
    struct connection *connection = owner;
    bool was_connected = connection->connected;
    int cause = was_connected ? 0 : socket_error(fd);

    if (cause) {
        drop(connection, CALL_LOST, strerror(cause));
        return;
    }
    if (!serve(connection, events & EV_READ)) {
        fail(connection);
        return;
    }

    if (!was_connected)
        event_add(connection->readable, NULL);
    if (connection->rejected)
        hand_back_rejected(connection);
    send_waiting_calls(connection);
    if (read_stream_has_output(connection->reads) || rpc_which_events(connection->rpc) & POLLOUT)
        event_add(connection->writable, NULL);
}

static bool has_timed_out(const struct pending_call *pending, double now)
{
    const struct call *call = pending->call;

    return call && call->silent_since && now - pending->sent_at > MIN_ATTEMPT_SECONDS &&
           now - MAX(*call->silent_since, pending->connection->last_received_at) >= call->timeout;
}

/*
 * Checks the deadlines. A call that has timed out is returned by itself, because the other calls
 * may still be answered. But a READ's reply would still be written to its buffer, so then the whole
 * connection is closed.
 */
static void on_watch(evutil_socket_t fd, short events, void *owner)
{
    struct connection *connection = owner;
    double now = clock_now();
    double silence = now - connection->last_received_at;
    bool late = list_is_empty(&connection->pending_calls) && silence > IDLE_SECONDS;

    list_for_each (pending, &connection->pending_calls, struct pending_call, link) {
        double overdue = now - pending->sent_at - pending->silence_limit;

        late |= overdue > 0 && (silence > pending->silence_limit || overdue > OVERDUE_SECONDS);
        if (!has_timed_out(pending, now))
            continue;
        if (pending->is_sent && connection->is_reading)
            late = true;
        else
            hand_back_unanswered(pending, CALL_TIMED_OUT, "no answer");
    }
    if (late)
        drop(connection, CALL_LOST, "no answer");
    /* A reply that comes slowly is not silence, but would not wake us until much of it has come. */
    else if (connection->is_reading && connection->sent)
        event_active(connection->readable, EV_READ, 0);
}

static void open_socket(struct connection *connection)
{
    /* libnfs keeps its next xid and reserved port in static variables that have no lock. */
    static pthread_mutex_t statics = PTHREAD_MUTEX_INITIALIZER;
    struct event_base *loop = connection->thread->loop;
    const struct endpoint *peer = &connection->peer;

    pthread_mutex_lock(&statics);
    struct rpc_context *rpc = connection->rpc = alloc_check(rpc_init_context());
    /* We keep our own deadlines. By default, libnfs 6 fails any call after one second. */
    rpc_set_timeout(rpc, 0);
    int status = rpc_connect_async(rpc, peer->address, peer->port, on_connect, connection);
    int cause = errno;
    pthread_mutex_unlock(&statics);
    if (status) {
        drop(connection, CALL_LOST, strerror(cause));
        return;
    }

    int fd = rpc_get_fd(rpc);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    connection->reads = read_stream_new(fd, on_read_reply);
    connection->readable =
        alloc_check(event_new(loop, fd, EV_READ | EV_PERSIST, on_socket, connection));
    connection->writable = alloc_check(event_new(loop, fd, EV_WRITE, on_socket, connection));
    connection->watch = alloc_check(event_new(loop, -1, EV_PERSIST, on_watch, connection));
    event_add(connection->writable, NULL);
    event_add(connection->watch, &WATCH);
}

static void on_send(struct task *task)
{
    struct call *call = container_of(task, struct call, task);
    struct connection *connection = call->connection;

    if (connection->rpc && (connection->peer.port != call->to.port ||
                            strcmp(connection->peer.address, call->to.address) != 0))
        drop(connection, CALL_LOST, "the server has moved");
    connection->peer = call->to;
    call->sent_at = clock_now();

    struct pending_call *pending = alloc_one(struct pending_call);
    *pending = (struct pending_call){.connection = connection,
                                     .call = call,
                                     .sent_at = call->sent_at,
                                     .silence_limit = call->silence_limit};
    list_append(&connection->pending_calls, &pending->link);
    if (!connection->rpc)
        open_socket(connection);
    else
        send_waiting_calls(connection);
}

void connection_send(struct connection *connection, struct call *call,
                     void (*done)(struct task *task))
{
    free(call->text);
    call->text = NULL;
    call->outcome = CALL_PENDING;
    call->status = 0;
    call->node = (struct node){0};
    call->connection = connection;
    call->done = done;
    call->task.done = on_send;
    inbox_post(connection->thread->inbox, &call->task);
}

static void on_close(struct task *task)
{
    struct closing *closing = container_of(task, struct closing, task);

    drop(closing->connection, CALL_LOST, "the connection was closed");
    free(closing);
}

void connection_close(struct connection *connection)
{
    struct closing *closing = alloc_one(struct closing);

    *closing = (struct closing){.task.done = on_close, .connection = connection};
    inbox_post(connection->thread->inbox, &closing->task);
}

struct connection *connection_new(struct loop_thread *thread, struct inbox *inbox)
{
    struct connection *connection = alloc_one(struct connection);

    connection->thread = thread;
    connection->inbox = inbox;
    list_init(&connection->pending_calls);
    return connection;
}

void connection_free(struct connection *connection)
{
    drop(connection, CALL_LOST, "the connection was closed");
    free(connection);
}
