#include "client/connection/session.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>

#include "client/memory/report.h"
#include "proto/clock.h"

static const double WELCOME_SECONDS = 1;

enum {
    /*
     * Nothing wakes the unmapper when the daemon dies, so it polls: slowly while the daemon is
     * alive, and faster while it tries to reconnect.
     */
    UNMAPPER_IDLE_MILLISECONDS = 5000,
    UNMAPPER_RETRY_MILLISECONDS = 250,
};

static struct {
    pthread_mutex_t lock; /* also serialises changes to the mapping table */
    struct session_peer peer;
    struct link *link;
    double asked_at; /* when the unanswered hello was sent, or 0 */
    bool has_unmapper;
} session = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void end_session(void)
{
    link_close(session.link);
    session.link = NULL;
    session.asked_at = 0;
    mapping_table_mark_outdated();
}

/*
 * Waits until WELCOME_SECONDS after the hello was sent. If the answer is later than that, the hello
 * is not sent again, and each later call only checks for the answer without waiting.
 */
static bool welcome_is_here(void)
{
    struct pollfd watch = {.fd = session.link->fd, .events = POLLIN};
    int ready;

    do {
        double left = session.asked_at + WELCOME_SECONDS - clock_now();

        ready = poll(&watch, 1, left > 0 ? (int)(left * 1000) : 0);
    } while (ready < 0 && errno == EINTR);
    return ready > 0;
}

static int take_welcome(struct call *short_call)
{
    struct wire_welcome welcome;
    struct link_reply reply = {.into = {{&welcome, sizeof welcome}}};
    const int *fds = session.link->fds;

    int status = link_receive(session.link, &reply, short_call);
    if (status < 0)
        return status;
    if (session.link->fd_count != WIRE_HELLO_FDS)
        return error_set(&short_call->error, -EPROTO, "the daemon's welcome lacks its pages");
    if (report_attach(fds[WIRE_FD_REPORT]) < 0 ||
        mapping_table_install(welcome.instance, fds[WIRE_FD_INDEX], fds[WIRE_FD_LIVE_SET]) < 0)
        return error_from_errno(&short_call->error, "cannot map the daemon's index");
    link_close_fds(session.link);
    session.peer.instance = welcome.instance;
    session.asked_at = 0;
    address_mark_reached(&session.peer.address);
    return 0;
}

static int say_hello(struct call *short_call)
{
    int status = session.link ? 0 : link_open(&session.peer.address, &session.link, short_call);

    if (status == 0 && session.asked_at == 0) {
        status = link_send(session.link, WIRE_HELLO, NULL, 0, short_call);
        session.asked_at = clock_now();
    }
    if (status == 0 && !welcome_is_here())
        return error_set(&short_call->error, -EHOSTDOWN, "the daemon at %s does not answer",
                         session.peer.address.socket.sun_path);
    if (status == 0)
        status = take_welcome(short_call);
    if (status < 0)
        end_session();
    return status;
}

/*
 * Starts a call that is safe under the session's lock. It has no interrupt hook, because the hook
 * may run any code, and could call this library again.
 */
static void short_call_init(struct call *short_call)
{
    call_init(short_call, 0);
    short_call->interrupted = NULL;
    short_call->timeout = WELCOME_SECONDS;
}

static int renew(struct call *short_call)
{
    if (session.link && address_is_outdated(&session.peer.address))
        end_session();
    if (mapping_table_is_current())
        return 0;
    if (session.link) {
        int status = say_hello(short_call);

        if (session.link)
            return status;
    }

    int status = address_find(&session.peer.address, &short_call->error);
    return status < 0 ? status : say_hello(short_call);
}

int session_renew(struct session_peer *peer, struct call *call)
{
    struct call short_call;

    short_call_init(&short_call);
    pthread_mutex_lock(&session.lock);
    int status = renew(&short_call);
    *peer = session.peer;
    pthread_mutex_unlock(&session.lock);

    call->reached = address_was_reached(&peer->address);
    if (status < 0)
        call->error = short_call.error;
    return status;
}

/* Call it with the lock, which it releases for the slow part. */
static void prefault_one(void)
{
    struct mapping *mapping = mapping_table_begin_prefault();

    if (!mapping)
        return;
    pthread_mutex_unlock(&session.lock);
    mapping_prefault(mapping);
    pthread_mutex_lock(&session.lock);
    mapping_table_end_prefault();
}

/*
 * The unmapper reconnects only to the last address. Finding a new one would call getenv(), which is
 * unsafe while another thread of the program changes the environment.
 */
static void *unmapper(void *unused)
{
    pthread_setname_np(pthread_self(), "featurecache");
    for (;;) {
        struct call short_call;

        short_call_init(&short_call);
        pthread_mutex_lock(&session.lock);
        bool connected = mapping_table_is_empty() || mapping_table_index_is_live() ||
                         say_hello(&short_call) == 0;
        uint32_t retirements = mapping_table_release_retired();
        prefault_one();
        pthread_mutex_unlock(&session.lock);
        mapping_table_wait(retirements,
                           connected ? UNMAPPER_IDLE_MILLISECONDS : UNMAPPER_RETRY_MILLISECONDS);
    }
    return NULL;
}

/* If the thread cannot be created, this is tried again when the next segment is mapped. */
static void start_unmapper(void)
{
    pthread_attr_t attributes;
    pthread_t thread;
    sigset_t all;

    if (session.has_unmapper || mapping_table_is_empty())
        return;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    session.has_unmapper = pthread_attr_setsigmask_np(&attributes, &all) == 0 &&
                           pthread_create(&thread, &attributes, unmapper, NULL) == 0;
    pthread_attr_destroy(&attributes);
}

int session_map(uint64_t instance, const struct wire_segment *segments, const struct link *link,
                struct call *call)
{
    int status = 0;

    pthread_mutex_lock(&session.lock);
    for (unsigned i = 0; i < link->fd_count && status == 0; i++) {
        bool is_standalone = i + 1 < link->fd_count && segments[i + 1].id == segments[i].id;
        struct segment_parts segment = {&segments[i], &link->fds[i], is_standalone};

        if (mapping_table_add(instance, &segment) < 0)
            status = error_from_errno(&call->error, "cannot map the cached copy");
        i += is_standalone;
    }
    start_unmapper();
    pthread_mutex_unlock(&session.lock);
    return status;
}

static void before_fork(void)
{
    pthread_mutex_lock(&session.lock);
}

static void after_fork_in_parent(void)
{
    pthread_mutex_unlock(&session.lock);
}

/* The child inherits its parent's mappings, so it needs an unmapper even if it never calls us. */
static void after_fork_in_child(void)
{
    report_detach();
    mapping_table_after_fork();
    end_session();
    session.has_unmapper = false;
    start_unmapper();
    pthread_mutex_unlock(&session.lock);
}

__attribute__((constructor(102))) static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
