#include "daemon/cache/cache.h"

#include <assert.h>
#include <event2/event.h>
#include <stdlib.h>

#include "daemon/arena/spare_segment.h"
#include "daemon/base/pool.h"
#include "daemon/cache/catalog/client.h"
#include "daemon/cache/catalog/name.h"
#include "daemon/cache/fill/repack.h"
#include "daemon/cache/fill/scheduler.h"
#include "daemon/cache/fill/spill.h"
#include "daemon/cache/freshness/recheck.h"
#include "daemon/cache/freshness/sweep.h"
#include "daemon/cache/io/parse.h"
#include "daemon/cache/jobs/job.h"
#include "daemon/cache/jobs/pin.h"
#include "daemon/cache/jobs/state.h"
#include "daemon/common/alloc.h"
#include "daemon/disk/disk.h"

static const struct timeval TICK = {.tv_usec = 100000};
static const double SCAN_SECONDS = 1;
static const double FORGET_SECONDS = 3600;

/* A dataset that has long had nothing in RAM is only bookkeeping. A slice of it goes each tick. */
static void forget_idle(struct cache *cache)
{
    list_for_each (dataset, &cache->datasets, struct dataset, link) {
        if (dataset->segment_count || dataset->totals.pinned_files ||
            dataset_idle_seconds(dataset) < FORGET_SECONDS)
            continue;
        dataset_ref(dataset);
        for (int i = 0; i < SLICE && !list_is_empty(&dataset->files); i++)
            file_drop(list_first(&dataset->files, struct file, in_dataset));
        dataset_unref(dataset);
        return;
    }
}

static void on_tick(evutil_socket_t fd, short events, void *argument)
{
    struct cache *cache = argument;

    jobs_tick(cache);
    spills_tick(cache);
    rechecks_tick(cache);
    /* A spare segment that has been through a dispatch, and is still here, is wanted by no fill. */
    if (!cache->is_dispatch_posted)
        spare_segment_discard(&cache->arena);
    scheduler_wake(cache);
    if (cache->stopping)
        return;
    clients_scan(cache, SCAN_SECONDS);
    room_tick(cache);
    repack_next(cache);
    sweep_tick(cache);
    pins_tick(cache);
    heap_tick(&cache->heap, cache->parsers,
              cache->table_headroom || cache->buffer_bytes || cache->sweep_count);
    forget_idle(cache);
    state_save_soon(cache);
}

static void on_arena_changed(struct arena *arena)
{
    scheduler_wake(container_of(arena, struct cache, arena));
}

static void init_lists(struct cache *cache)
{
    struct list *lists[] = {
        &cache->principals,
        &cache->clients,
        &cache->datasets,
        &cache->fetching,
        &cache->queues[PRIORITY_BACKGROUND].waiting,
        &cache->queues[PRIORITY_URGENT].waiting,
        &cache->parsed,
        &cache->buffer_claims,
        &cache->spill_queue,
        &cache->paused_spills,
        &cache->repack_queue,
        &cache->sweep_queue,
        &cache->rechecks,
        &cache->recheck_waiters,
        &cache->jobs,
        &cache->pins,
    };

    for (size_t i = 0; i < sizeof lists / sizeof(struct list *); i++)
        list_init(lists[i]);
}

static int open_parts(struct cache *cache, struct event_base *loop, struct error *error)
{
    const struct settings *settings = cache->settings;
    const struct disk_options disk = {settings->disk, settings->disk_capacity,
                                      settings->disk_reserve};
    const struct sources_options sources = {(const char *const *)settings->sources.items,
                                            settings->sources.count, settings->connections};
    const struct pool_options parsers = {.name = "parse", .threads = PARSE_THREADS};
    struct stored_fds stored;

    if (sources_new(loop, cache->inbox, &sources, &cache->sources, error) < 0 ||
        pool_new(parsers, cache->inbox, &cache->parsers, error) < 0 ||
        (settings->disk && disk_open(cache->inbox, &disk, &cache->disk, error) < 0) ||
        arena_open(&cache->arena, loop, cache->inbox, settings->arena_dir, &stored, error) < 0)
        return error->code;
    return state_recover(cache, &stored, error);
}

int cache_new(struct event_base *loop, struct inbox *inbox, const struct settings *settings,
              struct cache **cache, struct error *error)
{
    struct cache *new = alloc_one(struct cache);

    new->inbox = inbox;
    new->settings = settings;
    new->started_at = clock_now();
    new->instance = (uint64_t)clock_wall_ns();
    /* So that a job's number from before a restart is not taken for a new job's. */
    new->last_job_id = new->instance / 1000000;
    new->arena.changed = on_arena_changed;
    new->ticker = alloc_check(event_new(loop, -1, EV_PERSIST, on_tick, new));
    init_lists(new);
    *cache = new;
    if (open_parts(new, loop, error) < 0)
        return error->code;
    event_add(new->ticker, &TICK);
    cache_reconfigure(new);
    return 0;
}

void cache_reconfigure(struct cache *cache)
{
    cache->rate_limit = (struct rate_limit){.rate = cache->settings->rate};
    /* The interval may be shorter now. */
    list_for_each (folder, &cache->sweep_queue, struct folder, in_sweep)
        folder->due_at = MIN(folder->due_at, clock_now() + cache->settings->revalidate / 2);
    pins_configure(cache);
    room_tick(cache);
}

void cache_stop(struct cache *cache)
{
    size_t count;

    /* One that never started must leave the last daemon's state as it found it. */
    if (evtimer_pending(cache->ticker, NULL))
        state_save(cache);
    cache->stopping = cache->arena.shutting_down = true;
    if (cache->sources)
        sources_stop(cache->sources);
    list_for_each (pin, &cache->pins, struct pin, link)
        pin_free(pin);

    struct file **files = files_snapshot(cache, &count);
    for (size_t i = 0; i < count; i++) {
        file_drop(files[i]);
        file_unref(files[i]);
    }
    free(files);
    on_tick(-1, 0, cache);
}

/* Whatever is in flight refers to a principal, a segment or a repack. */
bool cache_is_quiet(const struct cache *cache)
{
    return list_is_empty(&cache->principals) && !cache->arena.segment_count &&
           !cache->arena.spare && !cache->repack && !cache->is_dispatch_posted &&
           !cache->heap.is_trimming;
}

void cache_free(struct cache *cache)
{
    jobs_tick(cache);
    assert(list_is_empty(&cache->datasets) && !cache->files.count && !cache->segments.count);
    assert(!cache->table_headroom && !cache->unpopulated_bytes && !cache->buffer_bytes &&
           !cache->kept_table_bytes);
    event_free(cache->ticker);
    if (cache->disk)
        disk_close(cache->disk);
    if (cache->sources)
        sources_free(cache->sources);
    pool_free(cache->parsers);
    arena_close(&cache->arena);
    free(cache);
}
