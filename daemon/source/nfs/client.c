#include "daemon/source/nfs/client.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/common/alloc.h"
#include "daemon/source/nfs/handshake.h"
#include "proto/clock.h"
#include "proto/path.h"

enum {
    /*
     * The most bytes of reads in flight: 25 ms of a 10 Gbit link. More would not be faster, and an
     * urgent read would wait longer.
     */
    READ_WINDOW = 32 << 20,
    MIN_CHANNEL_WINDOW = 2 << 20,
    MAX_CHANNEL_WINDOW = 8 << 20,
    /*
     * The least that a call counts towards a window. A connection can then hold 128 or more small
     * calls.
     */
    MIN_COST = 16 << 10,
};

/*
 * A connection that is silent for this many seconds is closed. The limit doubles each time that a
 * call is lost, in case the server is only slow.
 */
static const double FIRST_SILENCE_LIMIT = 10;
static const double FIRST_PAUSE = 0.05;
static const double MAX_PAUSE = 1;
static const double MAX_PAUSE_IF_REFUSED = 60;
static const double MAX_PAUSE_IF_POSTPONED = 10;

/* The sources' thread's record of one connection. */
struct channel {
    struct connection *connection;
    bool for_reads;
    size_t load;
    unsigned failures; /* since it last answered */
    bool failing;      /* it has failed, and not all its calls have been returned yet */
    double retry_at;
};

struct nfs_client {
    struct inbox *inbox;
    struct health *health;
    uint64_t server;
    bool has_fallback;
    struct source_file mounted_root;
    bool stopped;

    struct handshake handshake;
    unsigned failed_handshakes;
    double handshake_at;
    bool mounted;
    struct endpoint endpoint;
    struct source_file root;
    uint32_t largest_read; /* 0 until the first handshake succeeds */

    struct channel *channels;
    size_t channel_count;
    size_t channel_window;
    struct list queues[NFS_QUEUE_COUNT];
    struct list postponed; /* the server asked us to send these again later */
    size_t load[NFS_QUEUE_COUNT];
    size_t requests;

    _Atomic double silent_since; /* the network threads read it too */
    bool down;
    struct error last_error; /* the latest; its code is 0 once the server has answered again */
};

static void on_return(struct task *task);

static double pause_after(unsigned failures, double longest)
{
    return failures ? MIN(FIRST_PAUSE * (1U << MIN(failures - 1, 16)), longest) : 0;
}

static size_t cost(const struct nfs_request *request)
{
    return request->queue == NFS_QUEUE_METADATA ? MIN_COST : MAX(request->call.count, MIN_COST);
}

static void on_finished(struct task *task)
{
    struct nfs_request *request = container_of(task, struct nfs_request, call.task);

    request->client->requests--;
    request->done(request);
}

static void fail(struct nfs_request *request, enum outcome outcome, int status, const char *cause)
{
    struct call *call = &request->call;

    free(call->text);
    call->text = cause ? alloc_string(cause) : NULL;
    call->outcome = outcome;
    call->status = status;
    call->task.done = on_finished;
    inbox_post(request->client->inbox, &call->task);
}

static void fail_queued(struct nfs_client *client, enum outcome outcome, int status,
                        const char *cause)
{
    for (size_t queue = 0; queue < NFS_QUEUE_COUNT; queue++)
        list_splice(&client->postponed, &client->queues[queue]);
    for (struct nfs_request *request;
         (request = list_pop(&client->postponed, struct nfs_request, call.task.link));)
        fail(request, outcome, status, cause);
}

/*
 * Returns the least loaded channel of the right kind, or NULL if its window is full. A channel of
 * the other kind is used only while all those of the right kind have failed.
 */
static struct channel *choose_channel(struct nfs_client *client, bool for_reads, double now)
{
    struct channel *best[2] = {NULL, NULL};

    for (size_t i = 0; i < client->channel_count; i++) {
        struct channel *channel = &client->channels[i];
        struct channel **best_so_far = &best[channel->for_reads];

        if (!channel->failing && channel->retry_at <= now &&
            (!*best_so_far || channel->load < (*best_so_far)->load))
            *best_so_far = channel;
    }

    struct channel *channel = best[for_reads] ? best[for_reads] : best[!for_reads];
    size_t window = for_reads ? client->channel_window : (size_t)MAX_CHANNEL_WINDOW;
    if (channel && channel->for_reads && !for_reads)
        window += client->channel_window;
    return channel && channel->load < window ? channel : NULL;
}

static void transmit(struct nfs_client *client, struct nfs_request *request,
                     struct channel *channel)
{
    struct call *call = &request->call;

    if (request->on_root)
        call->object = client->root;
    call->to = client->endpoint;
    call->server = client->server;
    call->mounted_file_system = client->has_fallback ? client->root.attributes.device : 0;
    call->mounted_device = client->mounted_root.attributes.device;
    call->silent_since = &client->silent_since;
    call->silence_limit = FIRST_SILENCE_LIMIT * (1U << MIN(request->losses, 3));
    request->channel = channel;
    channel->load += cost(request);
    client->load[request->queue] += cost(request);
    connection_send(channel->connection, call, on_return);
}

/* Urgent reads go first, but background reads get a quarter of the bytes in flight. */
static enum nfs_queue next_read_queue(const struct nfs_client *client)
{
    if (list_is_empty(&client->queues[NFS_QUEUE_URGENT_READS]))
        return NFS_QUEUE_BACKGROUND_READS;
    if (list_is_empty(&client->queues[NFS_QUEUE_BACKGROUND_READS]))
        return NFS_QUEUE_URGENT_READS;
    return 3 * client->load[NFS_QUEUE_BACKGROUND_READS] < client->load[NFS_QUEUE_URGENT_READS]
               ? NFS_QUEUE_BACKGROUND_READS
               : NFS_QUEUE_URGENT_READS;
}

static bool transmit_next(struct nfs_client *client, enum nfs_queue queue, double now)
{
    struct list *waiting = &client->queues[queue];
    struct channel *channel =
        list_is_empty(waiting) ? NULL : choose_channel(client, queue != NFS_QUEUE_METADATA, now);

    if (channel)
        transmit(client, list_pop(waiting, struct nfs_request, call.task.link), channel);
    return channel;
}

static void transmit_queued(struct nfs_client *client)
{
    double now = clock_now();

    if (!client->mounted)
        return;
    while (transmit_next(client, NFS_QUEUE_METADATA, now))
        continue;
    while (transmit_next(client, next_read_queue(client), now))
        continue;
}

static void note_answer(struct nfs_client *client)
{
    client->silent_since = clock_now();
    client->last_error.code = 0;
    client->down = false;
    health_set_up(client->health);
}

static void note_outage(struct nfs_client *client)
{
    client->down = true;
    health_set_down(client->health, client->last_error.text);
}

static void start_handshake_after(struct nfs_client *client, double pause)
{
    if (!client->handshake.running && clock_now() - client->handshake_at >= pause)
        handshake_start(&client->handshake);
}

static void on_handshake(struct handshake *handshake)
{
    struct nfs_client *client = container_of(handshake, struct nfs_client, handshake);
    struct error *error = &handshake->error;

    client->handshake_at = clock_now();
    if (!error->code && client->has_fallback &&
        handshake->root.version.id.inode != client->mounted_root.version.id.inode)
        error_set(error, -EIO, "%s on the server is not the directory that is mounted",
                  handshake->export->path);
    if (!error->code) {
        client->mounted = true;
        client->failed_handshakes = 0;
        client->endpoint = handshake->server;
        client->root = handshake->root;
        client->largest_read = handshake->largest_read;
        for (size_t i = 0; i < client->channel_count; i++)
            client->channels[i].retry_at = 0;
        note_answer(client);
        transmit_queued(client);
        return;
    }

    client->failed_handshakes++;
    client->health->errors++;
    /*
     * The old root handle may still be valid, so a failed handshake is not an outage. Only the
     * replies from the NFS port decide that.
     */
    if (client->mounted)
        return;
    bool refused = error->code != -EHOSTDOWN || (client->has_fallback && !client->largest_read);
    client->last_error = *error;
    if (refused) {
        client->silent_since = clock_now();
        fail_queued(client, CALL_UNREADABLE, error->code, error->text);
    }
    if (!refused || !client->has_fallback)
        note_outage(client);
}

/* Puts it at the front of its queue, because it has already waited once. */
static void requeue(struct nfs_client *client, struct nfs_request *request)
{
    list_append(client->queues[request->queue].next, &request->call.task.link);
}

static bool has_timed_out(const struct nfs_client *client, const struct nfs_request *request,
                          double now)
{
    double since = client->silent_since;

    /* A call that is lost again and again times out too, even if the server answers other calls. */
    if (request->failing_since > 0 && request->losses > 3)
        since = MIN(since, request->failing_since);
    return now - since >= request->call.timeout;
}

static void handle_loss(struct nfs_client *client, struct nfs_request *request)
{
    struct channel *channel = request->channel;
    double now = clock_now();

    if (request->call.outcome == CALL_TIMED_OUT) {
        client->health->errors++;
    } else {
        if (!channel->failing) {
            client->health->errors++;
            channel->retry_at = now + pause_after(channel->failures++, MAX_PAUSE);
        }
        channel->failing = channel->load > 0;
    }

    error_set(&client->last_error, -EHOSTDOWN, "%s", request->call.text);
    if (request->losses++ == 0)
        request->failing_since = request->call.sent_at;
    if (now - client->silent_since >= QUERY_MIN_TIMEOUT)
        note_outage(client);
    if (has_timed_out(client, request, now))
        fail(request, CALL_LOST, -EHOSTDOWN, client->last_error.text);
    else
        requeue(client, request);
}

/* Each pause is twice the last. The server may be restoring the file from tape, or be overloaded.
 */
static void postpone(struct nfs_client *client, struct nfs_request *request)
{
    double now = clock_now();

    if (request->losses++ == 0)
        request->failing_since = request->call.sent_at;
    if (has_timed_out(client, request, now)) {
        fail(request, CALL_LOST, -EHOSTDOWN, "the server keeps saying to try again later");
        return;
    }
    request->retry_at = now + 2 * pause_after(++request->postponements, MAX_PAUSE_IF_POSTPONED / 2);
    list_append(&client->postponed, &request->call.task.link);
}

static void resume_postponed(struct nfs_client *client, double now)
{
    size_t count = 0;

    list_for_each (request, &client->postponed, struct nfs_request, call.task.link) {
        count++;
        if (request->retry_at <= now) {
            list_remove(&request->call.task.link);
            requeue(client, request);
        }
    }
    /* If every request is postponed, the server has been asked nothing, and so is not silent. */
    if (count && count == client->requests && !client->last_error.code)
        client->silent_since = now;
}

static void handle_answer(struct nfs_client *client, struct nfs_request *request)
{
    struct call *call = &request->call;

    request->channel->failures = 0;
    request->channel->failing = false;
    note_answer(client);
    if (call->status == -EAGAIN) {
        postpone(client, request);
    } else if (call->status == -ESTALE && request->on_root && !request->remounted) {
        request->remounted = true;
        client->mounted = false;
        requeue(client, request);
        start_handshake_after(client, 0);
    } else {
        on_finished(&call->task);
    }
}

static void on_return(struct task *task)
{
    struct nfs_request *request = container_of(task, struct nfs_request, call.task);
    struct nfs_client *client = request->client;

    request->channel->load -= cost(request);
    client->load[request->queue] -= cost(request);
    request->channel->failing &= request->channel->load > 0;
    if (client->stopped) {
        fail(request, CALL_LOST, -ECANCELED, NULL);
        return;
    }
    if (request->call.outcome == CALL_LOST || request->call.outcome == CALL_TIMED_OUT) {
        handle_loss(client, request);
    } else if (request->call.outcome == CALL_UNREADABLE) {
        request->call.status = -EPROTONOSUPPORT;
        if (!client->has_fallback)
            health_set_down(client->health, request->call.text);
        on_finished(task);
    } else {
        handle_answer(client, request);
    }
    transmit_queued(client);
}

void nfs_client_send(struct nfs_client *client, struct nfs_request *request)
{
    request->client = client;
    request->on_root = !request->call.object.handle_size;
    request->losses = request->postponements = 0;
    request->remounted = false;
    request->failing_since = 0;
    /*
     * Time with no requests does not count as silence. The exception is an outage, during which
     * handshakes keep asking the server.
     */
    if (client->requests++ == 0 && !(client->down && client->last_error.code == -EHOSTDOWN))
        client->silent_since = clock_now();
    if (client->stopped) {
        fail(request, CALL_LOST, -ECANCELED, NULL);
        return;
    }
    list_append(&client->queues[request->queue], &request->call.task.link);
    if (!client->mounted || client->down)
        start_handshake_after(client, FIRST_PAUSE);
    transmit_queued(client);
}

static void expire(struct nfs_client *client, double now)
{
    for (size_t queue = 0; queue < NFS_QUEUE_COUNT; queue++) {
        list_for_each (request, &client->queues[queue], struct nfs_request, call.task.link) {
            if (!has_timed_out(client, request, now))
                continue;
            list_remove(&request->call.task.link);
            fail(request, CALL_LOST, -EHOSTDOWN, client->last_error.text);
        }
    }
}

void nfs_client_tick(struct nfs_client *client)
{
    double now = clock_now();
    bool refused = client->last_error.code && client->last_error.code != -EHOSTDOWN;
    double longest = refused ? MAX_PAUSE_IF_REFUSED : MAX_PAUSE;

    if (client->stopped)
        return;
    resume_postponed(client, now);
    /*
     * A call in flight may be receiving a slow reply. So the server counts as silent only after a
     * call has been lost, or while the export is not mounted.
     */
    if ((client->last_error.code || !client->mounted) && client->requests &&
        now - client->silent_since >= QUERY_MIN_TIMEOUT) {
        if (!client->last_error.code)
            error_set(&client->last_error, -EHOSTDOWN, "the server does not answer");
        if (client->last_error.code == -EHOSTDOWN)
            note_outage(client);
        expire(client, now);
    }
    if (!client->mounted || client->down)
        start_handshake_after(client, refused && client->requests
                                          ? 0
                                          : pause_after(client->failed_handshakes, longest));
    transmit_queued(client);
}

void nfs_client_stop(struct nfs_client *client)
{
    if (client->stopped)
        return;
    client->stopped = true;
    handshake_stop(&client->handshake);
    for (size_t i = 0; i < client->channel_count; i++)
        connection_close(client->channels[i].connection);
    fail_queued(client, CALL_LOST, -ECANCELED, NULL);
}

uint32_t nfs_client_largest_read(const struct nfs_client *client)
{
    return client->largest_read;
}

static void add_channels(struct nfs_client *client, struct nfs_context *context)
{
    size_t count = context->connections;
    size_t for_metadata = count >= 8 ? 2 : count > 1;

    client->channel_count = count;
    client->channels = alloc_zeroed(count, sizeof *client->channels);
    client->channel_window =
        MIN(MAX(READ_WINDOW / (count - for_metadata), MIN_CHANNEL_WINDOW), MAX_CHANNEL_WINDOW);
    for (size_t i = 0; i < count; i++) {
        bool for_reads = i >= for_metadata;
        struct loop_thread *thread =
            &context->threads[for_reads ? 1 + i % (context->thread_count - 1) : 0];

        client->channels[i].for_reads = for_reads;
        client->channels[i].connection = connection_new(thread, context->inbox);
    }
}

struct nfs_client *nfs_client_new(struct nfs_context *context, const struct nfs_export *export,
                                  const struct source_file *mounted_root, struct health *health)
{
    struct nfs_client *client = alloc_one(struct nfs_client);

    /*
     * The server is identified by its name, because a clustered file server can have a different
     * address in each run.
     */
    client->server = path_hash(export->host, strlen(export->host)).high +
                     (export->nfs_port ? export->nfs_port : NFS_STANDARD_PORT);
    client->inbox = context->inbox;
    client->health = health;
    client->has_fallback = mounted_root;
    if (mounted_root)
        client->mounted_root = *mounted_root;
    client->silent_since = clock_now();
    list_init(&client->postponed);
    for (size_t queue = 0; queue < NFS_QUEUE_COUNT; queue++)
        list_init(&client->queues[queue]);
    add_channels(client, context);
    handshake_init(&client->handshake, export, &context->threads[0], context->inbox, on_handshake);
    client->handshake.call.server = client->server;
    return client;
}

void nfs_client_free(struct nfs_client *client)
{
    handshake_clear(&client->handshake);
    for (size_t i = 0; i < client->channel_count; i++)
        connection_free(client->channels[i].connection);
    free(client->channels);
    free(client);
}
