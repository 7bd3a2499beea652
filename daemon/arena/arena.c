#include "daemon/arena/arena.h"

#include <event2/event.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/arena/standalone.h"
#include "daemon/base/log.h"
#include "daemon/base/pool.h"
#include "daemon/common/alloc.h"
#include "proto/clock.h"
#include "proto/fd.h"
#include "proto/index.h"

/*
 * A client unmaps a retired segment within milliseconds, unless it has a view of it. So a segment
 * that is still mapped after this long has a view.
 */
static const double RELEASE_SECONDS = 2;

/* The inotify event comes just before the kernel frees the pages, which takes up to 0.1 s. */
static const double FREEING_SECONDS = 0.3;

enum {
    DEFAULT_MAX_MAPPINGS = 65530,
    OTHER_MAPPINGS = 2048, /* for sessions, threads and the heap */
};

struct held_segment {
    struct list link;
    struct map_link by_watch;
    bool is_watched; /* used only by recover_lost_events() */
    uint32_t id;
    uint64_t bytes;
    double retired_at;
};

static int watch_for_end(int inotify, int fd)
{
    return inotify_add_watch(inotify, fd_path(fd).text, IN_DELETE_SELF);
}

static void count_freed(struct arena *arena, uint64_t bytes)
{
    arena->just_freed = arena_just_freed(arena) + bytes;
    arena->freed_at = clock_now();
    arena->held -= bytes;
    arena->used -= bytes;
}

static struct held_segment *find_held(const struct arena *arena, int watch)
{
    struct map_link *link = map_first(&arena->held_by_watch, (uint64_t)watch);

    return link ? container_of(link, struct held_segment, by_watch) : NULL;
}

static void free_held(struct arena *arena, struct held_segment *held)
{
    count_freed(arena, held->bytes);
    map_remove(&arena->held_by_watch, &held->by_watch);
    list_remove(&held->link);
    free(held);
}

/*
 * The queue of events overflows if one process exits with thousands of descriptors. The kernel
 * removes a watch when its file is freed, and lists the remaining watches in /proc.
 */
static void recover_lost_events(struct arena *arena, int inotify)
{
    static const char WATCH[] = "inotify wd:";
    char *path = alloc_printf("/proc/self/fdinfo/%d", inotify);
    FILE *info = fopen(path, "re");
    char line[256];

    free(path);
    if (!info) {
        log_warning("cannot list the inotify watches, so `held` may stay too high: %m");
        return;
    }
    while (fgets(line, sizeof line, info)) {
        struct held_segment *held =
            strncmp(line, WATCH, strlen(WATCH)) == 0
                ? find_held(arena, (int)strtol(line + strlen(WATCH), NULL, 16))
                : NULL;

        if (held)
            held->is_watched = true;
    }
    fclose(info);
    list_for_each (held, &arena->held_segments, struct held_segment, link) {
        if (held->is_watched)
            held->is_watched = false;
        else
            free_held(arena, held);
    }
}

static void on_segments_freed(evutil_socket_t inotify, short what, void *argument)
{
    enum { BATCH = 1024 };
    struct arena *arena = argument;
    /* A watch on a file gives no names, so all events have the same size. */
    _Alignas(struct inotify_event) char events[BATCH * sizeof(struct inotify_event)];
    ssize_t size = read(inotify, events, sizeof events);

    for (ssize_t at = 0; at < size; at += sizeof(struct inotify_event)) {
        const struct inotify_event *event = (const void *)(events + at);
        struct held_segment *held = find_held(arena, event->wd);

        if (held)
            free_held(arena, held);
        else if (event->mask & IN_Q_OVERFLOW)
            recover_lost_events(arena, inotify);
    }
    arena->changed(arena);
}

/*
 * True if inotify reports the removal of the last mapping, and nothing earlier. Some sandboxed
 * kernels do not.
 */
static bool watches_work(int inotify)
{
    struct inotify_event event;
    struct error error;
    struct shm shm;

    if (shm_create("featurecache-probe", 1, SHM_DAEMON_WRITES, &shm, &error) < 0)
        return false;

    bool watched = watch_for_end(inotify, shm.fd) >= 0;
    close(shm.fd);
    shm.fd = -1;
    bool early = read(inotify, &event, sizeof event) > 0;
    shm_clear(&shm);
    return watched && !early && read(inotify, &event, sizeof event) > 0;
}

static void start_watching(struct arena *arena, struct event_base *loop)
{
    int inotify = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);

    if (inotify >= 0 && watches_work(inotify)) {
        arena->watcher =
            alloc_check(event_new(loop, inotify, EV_READ | EV_PERSIST, on_segments_freed, arena));
        event_add(arena->watcher, NULL);
        return;
    }
    log_warning("inotify cannot watch shared memory here, so evicted files that clients still "
                "hold are not counted");
    if (inotify >= 0)
        close(inotify);
}

static size_t max_mappings(void)
{
    FILE *file = fopen("/proc/sys/vm/max_map_count", "re");
    char text[32];
    bool was_read = file && fgets(text, sizeof text, file);

    if (file)
        fclose(file);
    return was_read ? strtoul(text, NULL, 10) : DEFAULT_MAX_MAPPINGS;
}

static void set_limits(struct arena *arena)
{
    size_t mappings = max_mappings();

    arena->mapping_limit = mappings - MIN(mappings / 2, OTHER_MAPPINGS);
    arena->standalone_limit = standalone_find_limit(mappings);
}

int arena_open(struct arena *arena, struct event_base *loop, struct inbox *inbox,
               unsigned page_threads, struct store_directory directory, struct stored_fds *stored,
               struct error *error)
{
    const struct pool_options workers = {.name = "pages", .threads = page_threads};

    list_init(&arena->held_segments);
    if (shm_create("featurecache-live-set", sizeof(struct live_set_page), SHM_DAEMON_WRITES,
                   &arena->live_set, error) < 0 ||
        pool_new(workers, inbox, &arena->pages, error) < 0)
        return error->code;
    start_watching(arena, loop);
    set_limits(arena);
    if (!directory.path)
        arena->store = segment_store_open_memfd(stored);
    else if (segment_store_open_directory(directory, &arena->store, stored, error) < 0)
        return error->code;
    arena->directory = directory.path;
    arena->huge_pages = huge_pages_probe(arena->directory);
    arena->probed_at = clock_now();
    return 0;
}

void arena_close(struct arena *arena)
{
    if (!arena->held_segments.next)
        return;
    pool_free(arena->pages);
    for (struct held_segment *held;
         (held = list_pop(&arena->held_segments, struct held_segment, link));)
        free(held);
    map_clear(&arena->held_by_watch);
    if (arena->watcher) {
        int inotify = event_get_fd(arena->watcher);

        event_free(arena->watcher);
        close(inotify);
    }
    if (arena->store)
        arena->store->free(arena->store);
    shm_clear(&arena->live_set);
}

uint64_t arena_releasing(const struct arena *arena)
{
    double since = clock_now() - RELEASE_SECONDS;
    uint64_t bytes = 0;

    for (struct list *at = arena->held_segments.previous; at != &arena->held_segments;
         at = at->previous) {
        const struct held_segment *held = container_of(at, struct held_segment, link);

        if (held->retired_at < since)
            break;
        bytes += held->bytes;
    }
    return bytes;
}

bool arena_is_held(const struct arena *arena, uint32_t id)
{
    list_for_each (held, &arena->held_segments, struct held_segment, link)
        if (held->id == id)
            return true;
    return false;
}

uint64_t arena_just_freed(const struct arena *arena)
{
    return clock_now() - arena->freed_at < FREEING_SECONDS ? arena->just_freed : 0;
}

void arena_mark_live(struct arena *arena, uint32_t id)
{
    struct live_set_page *live_set = arena->live_set.base;

    live_set->bits[id % LIVE_SET_BITS / 64] |= 1ULL << id % 64;
}

void arena_hold(struct arena *arena, uint32_t id, int fd, uint64_t bytes)
{
    int watch = arena->watcher ? watch_for_end(event_get_fd(arena->watcher), fd) : -1;

    arena->held += bytes;
    if (watch < 0) {
        count_freed(arena, bytes);
    } else {
        struct held_segment *held = alloc_one(struct held_segment);

        *held = (struct held_segment){.id = id, .bytes = bytes, .retired_at = clock_now()};
        list_append(&arena->held_segments, &held->link);
        map_insert(&arena->held_by_watch, &held->by_watch, (uint64_t)watch);
    }
}

void arena_retire(struct arena *arena, uint32_t id, int fd, uint64_t bytes)
{
    struct live_set_page *live_set = arena->live_set.base;

    if (arena->shutting_down)
        return;
    arena_hold(arena, id, fd, bytes);
    arena->store->remove(arena->store, segment_store_name(id).text);
    live_set->bits[id % LIVE_SET_BITS / 64] &= ~(1ULL << id % 64);
    live_set->retirements++;
    syscall(SYS_futex, &live_set->retirements, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
