#include "daemon/source/nfs/client.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/common/alloc.h"
#include "daemon/source/nfs/handshake.h"
#include "proto/clock.h"
#include "proto/path.h"

enum {
    /* Reads in flight: 25 ms of a 10 Gbit link. More would only lengthen an urgent read's wait. */
    READ_WINDOW = 32 << 20,
    LEAST_CHANNEL_WINDOW = 2 << 20,
    MOST_CHANNEL_WINDOW = 8 << 20,
    /* What a small call counts as, which allows each connection 128 of them or more. */
    LEAST_COST = 16 << 10,
};

/* The silence that ends a connection. It doubles with each loss, in case the server is just slow.
 */
static const double FIRST_WAIT = 10;
static const double FIRST_PAUSE = 0.05;
static const double LONGEST_PAUSE = 1;
static const double LONGEST_PAUSE_IF_REFUSED = 60;

/* A connection, as the sources' thread sees it. */
struct channel {
    struct connection *connection;
    bool for_reads;
    size_t load;
    unsigned failures; /* since it last answered */
    bool failing;      /* its calls are on their way back */
    double resting_until;
};

struct nfs_client {
    struct inbox *inbox;
    struct health *health;
    uint64_t server;
    bool has_fallback;
    uint64_t mounted_root;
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
    struct list queues[LANE_COUNT];
    struct list postponed; /* until the next tick, at the server's wish */
    size_t load[LANE_COUNT];
    size_t requests;

    _Atomic double silent_since; /* the network threads read it too */
    bool down;
    struct error trouble; /* the latest; its code is 0 once the server has answered again */
};

static void on_return(struct task *task);

static double pause_after(unsigned failures, double longest)
{
    return failures ? MIN(FIRST_PAUSE * (1U << MIN(failures - 1, 16)), longest) : 0;
}

static size_t cost(const struct nfs_request *request)
{
    return request->lane == LANE_METADATA ? LEAST_COST : MAX(request->call.count, LEAST_COST);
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
    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        list_splice(&client->postponed, &client->queues[lane]);
    for (struct nfs_request *request;
         (request = list_pop(&client->postponed, struct nfs_request, call.task.link));)
        fail(request, outcome, status, cause);
}

/* A channel of the other kind serves only while all those of the right kind are out of action. */
static struct channel *choose_channel(struct nfs_client *client, bool for_reads, double now)
{
    struct channel *best[2] = {NULL, NULL};

    for (size_t i = 0; i < client->channel_count; i++) {
        struct channel *channel = &client->channels[i];
        struct channel **rival = &best[channel->for_reads];

        if (!channel->failing && channel->resting_until <= now &&
            (!*rival || channel->load < (*rival)->load))
            *rival = channel;
    }

    struct channel *channel = best[for_reads] ? best[for_reads] : best[!for_reads];
    size_t window = for_reads ? client->channel_window : (size_t)MOST_CHANNEL_WINDOW;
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
    call->silent_since = &client->silent_since;
    call->wait = FIRST_WAIT * (1U << MIN(request->losses, 3));
    request->channel = channel;
    channel->load += cost(request);
    client->load[request->lane] += cost(request);
    connection_send(channel->connection, call, on_return);
}

/* Urgent reads go first, except that the others keep a quarter of the bytes in flight. */
static enum lane_kind next_read_lane(const struct nfs_client *client)
{
    if (list_is_empty(&client->queues[LANE_URGENT]))
        return LANE_BACKGROUND;
    if (list_is_empty(&client->queues[LANE_BACKGROUND]))
        return LANE_URGENT;
    return 3 * client->load[LANE_BACKGROUND] < client->load[LANE_URGENT] ? LANE_BACKGROUND
                                                                         : LANE_URGENT;
}

static bool transmit_next(struct nfs_client *client, enum lane_kind lane, double now)
{
    struct list *queue = &client->queues[lane];
    struct channel *channel =
        list_is_empty(queue) ? NULL : choose_channel(client, lane != LANE_METADATA, now);

    if (channel)
        transmit(client, list_pop(queue, struct nfs_request, call.task.link), channel);
    return channel;
}

static void pump(struct nfs_client *client)
{
    double now = clock_now();

    if (!client->mounted)
        return;
    while (transmit_next(client, LANE_METADATA, now))
        continue;
    while (transmit_next(client, next_read_lane(client), now))
        continue;
}

static void note_answer(struct nfs_client *client)
{
    client->silent_since = clock_now();
    client->trouble.code = 0;
    client->down = false;
    health_set_up(client->health);
}

static void note_outage(struct nfs_client *client)
{
    client->down = true;
    health_set_down(client->health, client->trouble.text);
}

static void shake_hands_after(struct nfs_client *client, double pause)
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
        handshake->root.version.id.inode != client->mounted_root)
        error_set(error, -EIO, "%s on the server is not the directory that is mounted",
                  handshake->export->path);
    if (!error->code) {
        client->mounted = true;
        client->failed_handshakes = 0;
        client->endpoint = handshake->server;
        client->root = handshake->root;
        client->largest_read = handshake->largest_read;
        for (size_t i = 0; i < client->channel_count; i++)
            client->channels[i].resting_until = 0;
        note_answer(client);
        pump(client);
        return;
    }

    client->failed_handshakes++;
    client->health->errors++;
    /* While the old handle may be good, only the NFS port's own answers count. */
    if (client->mounted)
        return;
    bool refused = error->code != -EHOSTDOWN || (client->has_fallback && !client->largest_read);
    client->trouble = *error;
    if (refused) {
        client->silent_since = clock_now();
        fail_queued(client, CALL_UNREADABLE, error->code, error->text);
    }
    if (!refused || !client->has_fallback)
        note_outage(client);
}

/* At the front, since it has waited its turn once. */
static void requeue(struct nfs_client *client, struct nfs_request *request)
{
    list_append(client->queues[request->lane].next, &request->call.task.link);
}

static bool has_timed_out(const struct nfs_client *client, const struct nfs_request *request,
                          double now)
{
    double since = client->silent_since;

    /* A call that can never get through is an outage too, whatever else is answered. */
    if (request->troubled_since > 0 && request->losses > 3)
        since = MIN(since, request->troubled_since);
    return now - since >= request->call.timeout;
}

static void take_loss(struct nfs_client *client, struct nfs_request *request)
{
    struct channel *channel = request->channel;
    double now = clock_now();

    if (request->call.outcome == CALL_RECALLED) {
        client->health->errors++;
    } else {
        if (!channel->failing) {
            client->health->errors++;
            channel->resting_until = now + pause_after(channel->failures++, LONGEST_PAUSE);
        }
        channel->failing = channel->load > 0;
    }

    error_set(&client->trouble, -EHOSTDOWN, "%s", request->call.text);
    if (request->losses++ == 0)
        request->troubled_since = request->call.sent_at;
    if (now - client->silent_since >= QUERY_MIN_TIMEOUT)
        note_outage(client);
    if (has_timed_out(client, request, now))
        fail(request, CALL_LOST, -EHOSTDOWN, client->trouble.text);
    else
        requeue(client, request);
}

static void take_answer(struct nfs_client *client, struct nfs_request *request)
{
    struct call *call = &request->call;

    request->channel->failures = 0;
    request->channel->failing = false;
    note_answer(client);
    if (call->status == -EAGAIN) {
        if (request->losses++ == 0)
            request->troubled_since = call->sent_at;
        if (has_timed_out(client, request, clock_now()))
            fail(request, CALL_LOST, -EHOSTDOWN, "the server keeps saying to try again later");
        else
            list_append(&client->postponed, &call->task.link);
    } else if (call->status == -ESTALE && request->on_root && !request->remounted) {
        request->remounted = true;
        client->mounted = false;
        requeue(client, request);
        shake_hands_after(client, 0);
    } else {
        on_finished(&call->task);
    }
}

static void on_return(struct task *task)
{
    struct nfs_request *request = container_of(task, struct nfs_request, call.task);
    struct nfs_client *client = request->client;

    request->channel->load -= cost(request);
    client->load[request->lane] -= cost(request);
    request->channel->failing &= request->channel->load > 0;
    if (client->stopped) {
        fail(request, CALL_LOST, -ECANCELED, NULL);
        return;
    }
    if (request->call.outcome == CALL_LOST || request->call.outcome == CALL_RECALLED) {
        take_loss(client, request);
    } else if (request->call.outcome == CALL_UNREADABLE) {
        request->call.status = -EPROTONOSUPPORT;
        if (!client->has_fallback)
            health_set_down(client->health, request->call.text);
        on_finished(task);
    } else {
        take_answer(client, request);
    }
    pump(client);
}

void nfs_client_send(struct nfs_client *client, struct nfs_request *request)
{
    request->client = client;
    request->on_root = !request->call.object.handle_size;
    request->losses = 0;
    request->remounted = false;
    request->troubled_since = 0;
    /* Nobody was asking, so the server was not silent. In an outage, handshakes keep asking. */
    if (client->requests++ == 0 && !(client->down && client->trouble.code == -EHOSTDOWN))
        client->silent_since = clock_now();
    if (client->stopped) {
        fail(request, CALL_LOST, -ECANCELED, NULL);
        return;
    }
    list_append(&client->queues[request->lane], &request->call.task.link);
    if (!client->mounted || client->down)
        shake_hands_after(client, FIRST_PAUSE);
    pump(client);
}

static void expire(struct nfs_client *client, double now)
{
    for (size_t lane = 0; lane < LANE_COUNT; lane++) {
        list_for_each (request, &client->queues[lane], struct nfs_request, call.task.link) {
            if (!has_timed_out(client, request, now))
                continue;
            list_remove(&request->call.task.link);
            fail(request, CALL_LOST, -EHOSTDOWN, client->trouble.text);
        }
    }
}

void nfs_client_tick(struct nfs_client *client)
{
    double now = clock_now();
    bool refused = client->trouble.code && client->trouble.code != -EHOSTDOWN;
    double longest = refused ? LONGEST_PAUSE_IF_REFUSED : LONGEST_PAUSE;

    if (client->stopped)
        return;
    for (struct nfs_request *request;
         (request = list_pop(&client->postponed, struct nfs_request, call.task.link));)
        requeue(client, request);
    /* Calls in flight may be receiving a slow reply, so it takes a loss to show a silence. */
    if ((client->trouble.code || !client->mounted) && client->requests &&
        now - client->silent_since >= QUERY_MIN_TIMEOUT) {
        if (!client->trouble.code)
            error_set(&client->trouble, -EHOSTDOWN, "the server does not answer");
        if (client->trouble.code == -EHOSTDOWN)
            note_outage(client);
        expire(client, now);
    }
    if (!client->mounted || client->down)
        shake_hands_after(client, refused && client->requests
                                      ? 0
                                      : pause_after(client->failed_handshakes, longest));
    pump(client);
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

static void add_channels(struct nfs_client *client, const struct nfs_context *context)
{
    size_t count = context->connections;
    size_t for_metadata = count >= 8 ? 2 : count > 1;

    client->channel_count = count;
    client->channels = alloc_zeroed(count, sizeof *client->channels);
    client->channel_window =
        MIN(MAX(READ_WINDOW / (count - for_metadata), LEAST_CHANNEL_WINDOW), MOST_CHANNEL_WINDOW);
    for (size_t i = 0; i < count; i++) {
        bool for_reads = i >= for_metadata;
        struct runner *thread = &context->threads[for_reads ? 1 + i % (NFS_THREADS - 1) : 0];

        client->channels[i].for_reads = for_reads;
        client->channels[i].connection = connection_new(thread, context->inbox);
    }
}

struct nfs_client *nfs_client_new(const struct nfs_context *context,
                                  const struct nfs_export *export, const uint64_t *mounted_root,
                                  struct health *health)
{
    struct nfs_client *client = alloc_one(struct nfs_client);

    /* By name, since the address that a clustered filer gives out differs from run to run. */
    client->server = path_hash(export->host, strlen(export->host)).high +
                     (export->nfs_port ? export->nfs_port : NFS_STANDARD_PORT);
    client->inbox = context->inbox;
    client->health = health;
    client->has_fallback = mounted_root;
    client->mounted_root = mounted_root ? *mounted_root : 0;
    client->silent_since = clock_now();
    list_init(&client->postponed);
    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        list_init(&client->queues[lane]);
    add_channels(client, context);
    handshake_init(&client->handshake, export, &context->threads[0], context->inbox, on_handshake);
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
