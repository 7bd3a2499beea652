#include "client/connection/session.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>

#include "client/memory/report.h"
#include "proto/clock.h"

static const double WELCOME_SECONDS = 1;

enum {
    /* A death wakes nobody, so the unmapper looks: rarely while all is well. */
    UNMAPPER_IDLE_MILLISECONDS = 5000,
    UNMAPPER_RETRY_MILLISECONDS = 250,
};

static struct {
    pthread_mutex_t lock; /* also serialises changes to the mapping table */
    struct session_peer peer;
    struct link *link;
    double asked_at; /* when the hello that is still unanswered went out, or 0 */
    bool has_unmapper;
} session = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void hang_up(void)
{
    link_close(session.link);
    session.link = NULL;
    session.asked_at = 0;
    mapping_table_mark_outdated();
}

/* A hello that was not answered in time stays out, and costs each later try one look. */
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

static int take_welcome(struct call *brief)
{
    struct wire_welcome welcome;
    struct link_reply reply = {.into = {{&welcome, sizeof welcome}}};
    const int *fds = session.link->fds;

    int status = link_receive(session.link, &reply, brief);
    if (status < 0)
        return status;
    if (session.link->fd_count != WIRE_HELLO_FDS)
        return error_set(&brief->error, -EPROTO, "the daemon's welcome lacks its pages");
    if (report_attach(fds[WIRE_FD_REPORT]) < 0 ||
        mapping_table_install(welcome.instance, fds[WIRE_FD_INDEX], fds[WIRE_FD_ROSTER]) < 0)
        return error_from_errno(&brief->error, "cannot map the daemon's index");
    link_close_fds(session.link);
    session.peer.instance = welcome.instance;
    session.asked_at = 0;
    address_mark_reached(&session.peer.address);
    return 0;
}

static int greet(struct call *brief)
{
    int status = session.link ? 0 : link_open(&session.peer.address, &session.link, brief);

    if (status == 0 && session.asked_at == 0) {
        status = link_send(session.link, WIRE_HELLO, NULL, 0, brief);
        session.asked_at = clock_now();
    }
    if (status == 0 && !welcome_is_here())
        return error_set(&brief->error, -EHOSTDOWN, "the daemon at %s does not answer",
                         session.peer.address.socket.sun_path);
    if (status == 0)
        status = take_welcome(brief);
    if (status < 0)
        hang_up();
    return status;
}

/* For use under the lock: the caller's interrupt hook may run any code, this library's too. */
static void brief_init(struct call *brief)
{
    call_init(brief, 0);
    brief->interrupted = NULL;
    brief->timeout = WELCOME_SECONDS;
}

static int renew(struct call *brief)
{
    if (session.link && address_is_outdated(&session.peer.address))
        hang_up();
    if (mapping_table_is_current())
        return 0;
    if (session.link) {
        int status = greet(brief);

        if (session.link)
            return status;
    }

    int status = address_find(&session.peer.address, &brief->error);
    return status < 0 ? status : greet(brief);
}

int session_renew(struct session_peer *peer, struct call *call)
{
    struct call brief;

    brief_init(&brief);
    pthread_mutex_lock(&session.lock);
    int status = renew(&brief);
    *peer = session.peer;
    pthread_mutex_unlock(&session.lock);

    call->reached = address_was_reached(&peer->address);
    if (status < 0)
        call->error = brief.error;
    return status;
}

/* It keeps to the last address, because the program may be changing its environment right now. */
static void *unmapper(void *unused)
{
    pthread_setname_np(pthread_self(), "featurecache");
    for (;;) {
        struct call brief;

        brief_init(&brief);
        pthread_mutex_lock(&session.lock);
        bool calm = mapping_table_is_empty() || mapping_table_index_is_live() || greet(&brief) == 0;
        uint32_t swept = mapping_table_release_retired();
        pthread_mutex_unlock(&session.lock);
        mapping_table_wait(swept, calm ? UNMAPPER_IDLE_MILLISECONDS : UNMAPPER_RETRY_MILLISECONDS);
    }
    return NULL;
}

/* If no thread is to be had, the next segment brings another try. */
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
    for (unsigned i = 0; i < link->fd_count && status == 0; i++)
        if (mapping_table_add(instance, &segments[i], link->fds[i]) < 0)
            status = error_from_errno(&call->error, "cannot map the cached copy");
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

/* The child holds its parent's segments whether or not it ever calls us, so it needs a unmapper. */
static void after_fork_in_child(void)
{
    mapping_table_after_fork();
    report_detach();
    hang_up();
    session.has_unmapper = false;
    start_unmapper();
    pthread_mutex_unlock(&session.lock);
}

__attribute__((constructor(102))) static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
