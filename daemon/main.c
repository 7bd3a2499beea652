/* featurecached: connects the layers, runs the loop, handles signals, and reports to systemd. */
#include <event2/event.h>
#include <event2/http.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/cache/catalog/client.h"
#include "daemon/common/alloc.h"
#include "daemon/server/listener.h"
#include "daemon/server/metrics.h"
#include "daemon/server/server.h"
#include "proto/text.h"
#include "proto/units.h"

enum {
    EXIT_USAGE = 2,
    SIGNAL_COUNT = 3,
};

/* A thread that is stuck in a dead mount must not keep the daemon from ending. */
static const double STOP_SECONDS = 5;

struct daemon {
    int argc;
    char **argv;
    struct settings settings;
    struct listener listener;
    struct event_base *loop;
    struct inbox *inbox;
    struct cache *cache;
    struct server *server;
    struct evhttp *metrics;
    struct event *signals[SIGNAL_COUNT];
    struct event *heartbeat;
};

static bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool needs_restart(const struct settings *old, const struct settings *new)
{
    bool same = string_list_equal(&old->sources, &new->sources) &&
                same_text(old->socket, new->socket) && (old->connections == new->connections) &&
                same_text(old->arena_dir, new->arena_dir) &&
                same_text(old->arena_readonly, new->arena_readonly) &&
                same_text(old->disk, new->disk) && same_text(old->metrics, new->metrics) &&
                old->isolates_results ==
                    new->isolates_results &&same_text(old->disk_capacity, new->disk_capacity) &&
                same_text(old->disk_reserve, new->disk_reserve);

    return !same;
}

static void reload(struct daemon *daemon)
{
    struct settings *live = &daemon->settings;
    struct settings new;
    struct error error;

    if (settings_load(daemon->argc, daemon->argv, &new, &error) < 0) {
        log_error("keeping the old settings: %s", error.text);
        return;
    }
    if (needs_restart(live, &new))
        log_warning("a change to socket, source, connections, the arena, metrics, result_scope "
                    "or the disk tier takes a restart");
    if (!new.capacity_is_default)
        live->capacity = new.capacity;
    else if (!live->capacity_is_default)
        live->capacity = cache_default_capacity(daemon->cache);
    live->capacity_is_default = new.capacity_is_default;
    live->reserve = new.reserve;
    live->rate = new.rate;
    live->revalidate = new.revalidate;
    live->decode_timeout = new.decode_timeout;
    live->check_rate = new.check_rate;
    live->refuses_hidden_mounts = new.refuses_hidden_mounts;
    live->idle_exit = new.idle_exit;

    struct string_list old_pins = live->pins;
    live->pins = new.pins;
    new.pins = old_pins;
    settings_clear(&new);
    cache_reconfigure(daemon->cache);
    log_info("reloaded: the capacity is %s", units_size(live->capacity).text);
}

static void on_signal(evutil_socket_t number, short events, void *argument)
{
    struct daemon *daemon = argument;

    if (number == SIGHUP)
        reload(daemon);
    else
        event_base_loopexit(daemon->loop, NULL);
}

/* This runs on the loop thread, so that systemd's watchdog notices if the loop is stuck. */
static void on_heartbeat(evutil_socket_t fd, short events, void *argument)
{
    const struct cache *cache = ((struct daemon *)argument)->cache;

    sd_notifyf(0, "WATCHDOG=1\nSTATUS=%lld files in %s of %s, %zu clients",
               (long long)cache->catalog.totals.resident_files, units_size(cache->arena.used).text,
               units_size(cache->catalog.settings->capacity).text,
               clients_count_sessions(&cache->catalog));
}

static void start_heartbeat(struct daemon *daemon)
{
    uint64_t microseconds = 2000000;
    uint64_t watchdog;

    if (sd_watchdog_enabled(0, &watchdog) > 0)
        microseconds = MIN(microseconds, watchdog / 2);
    daemon->heartbeat = alloc_check(event_new(daemon->loop, -1, EV_PERSIST, on_heartbeat, daemon));
    event_add(daemon->heartbeat, &(struct timeval){(time_t)(microseconds / 1000000),
                                                   (suseconds_t)(microseconds % 1000000)});
    on_heartbeat(-1, 0, daemon);
}

static void *allocate(size_t size)
{
    return alloc_check(malloc(size));
}

static void *reallocate(void *old, size_t size)
{
    return alloc_check(realloc(old, MAX(size, 1)));
}

static void prepare_process(void)
{
    struct rlimit files;

    /* event_add() can fail to allocate, and a lost event would hang the daemon. Exit instead. */
    event_set_mem_functions(allocate, reallocate, free);
    signal(SIGPIPE, SIG_IGN);
    heap_configure();
    /* Each segment and each client takes an fd, and the usual soft limit is 1,024. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

static int start(struct daemon *daemon, struct error *error)
{
    static const int numbers[SIGNAL_COUNT] = {SIGTERM, SIGINT, SIGHUP};
    struct settings *settings = &daemon->settings;

    for (int i = 0; i < SIGNAL_COUNT; i++) {
        daemon->signals[i] = alloc_check(evsignal_new(daemon->loop, numbers[i], on_signal, daemon));
        event_add(daemon->signals[i], NULL);
    }
    if (listener_claim(&daemon->listener, settings->socket, error) < 0 ||
        inbox_new(daemon->loop, &daemon->inbox, error) < 0 ||
        cache_new(daemon->loop, daemon->inbox, settings, &daemon->cache, error) < 0 ||
        (settings->metrics && metrics_listen(daemon->loop, daemon->cache, settings->metrics,
                                             &daemon->metrics, error) < 0) ||
        listener_open(&daemon->listener, settings->socket, settings->user, error) < 0)
        return error->code;
    daemon->server = server_new(daemon->loop, daemon->cache, daemon->listener.fd);
    log_info("featurecached %s is listening at %s, with a capacity of %s", FEATURECACHE_VERSION,
             daemon->listener.path ? daemon->listener.path : "systemd's socket",
             units_size(settings->capacity).text);
    start_heartbeat(daemon);
    sd_notify(0, "READY=1");
    return 0;
}

static void stop_cache(struct daemon *daemon, int exit_status)
{
    double deadline = clock_now() + STOP_SECONDS;

    cache_stop(daemon->cache);
    while (!cache_is_quiet(daemon->cache)) {
        if (clock_now() > deadline) {
            log_warning("ending with work still in flight");
            listener_close(&daemon->listener);
            _exit(exit_status);
        }
        event_base_loop(daemon->loop, EVLOOP_ONCE);
    }
    cache_free(daemon->cache);
}

static void stop(struct daemon *daemon, int exit_status)
{
    sd_notify(0, "STOPPING=1");
    if (daemon->heartbeat)
        event_free(daemon->heartbeat);
    for (int i = 0; i < SIGNAL_COUNT; i++) {
        int number = event_get_signal(daemon->signals[i]);

        event_free(daemon->signals[i]);
        signal(number, SIG_IGN);
    }
    if (daemon->metrics)
        evhttp_free(daemon->metrics);
    server_stop(daemon->server);
    if (daemon->cache)
        stop_cache(daemon, exit_status);
    server_free(daemon->server);
    inbox_free(daemon->inbox);
    listener_close(&daemon->listener);
    event_base_free(daemon->loop);
}

static void complain(const char *problem)
{
    char *text = alloc_check(text_escape(problem, TEXT_FOR_TERMINAL));

    fprintf(stderr, "featurecached: %s\n", text);
    free(text);
}

int main(int argc, char **argv)
{
    struct daemon daemon = {.argc = argc, .argv = argv};
    struct error error;
    int outcome = settings_load(argc, argv, &daemon.settings, &error);

    if (outcome < 0) {
        complain(error.text);
        return EXIT_USAGE;
    }

    int exit_status = EXIT_SUCCESS;
    if (outcome == SETTINGS_RUN) {
        prepare_process();
        daemon.loop = alloc_check(event_base_new());
        if (start(&daemon, &error) < 0) {
            complain(error.text);
            exit_status = EXIT_FAILURE;
        } else {
            event_base_dispatch(daemon.loop);
            log_info("stopping");
        }
        stop(&daemon, exit_status);
    }
    settings_clear(&daemon.settings);
    return exit_status;
}
