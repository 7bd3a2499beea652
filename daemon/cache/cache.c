#include "daemon/cache/cache.h"

#include <assert.h>
#include <event2/event.h>
#include <stdlib.h>

#include "daemon/arena/spare_segment.h"
#include "daemon/cache/catalog/client.h"
#include "daemon/cache/catalog/result.h"
#include "daemon/cache/fill/eviction.h"
#include "daemon/cache/fill/fill.h"
#include "daemon/cache/fill/repack.h"
#include "daemon/cache/jobs/pin_renewal.h"
#include "daemon/common/alloc.h"
#include "daemon/disk/disk.h"

static const struct timeval TICK = {.tv_usec = 100000};
static const double CLIENT_SCAN_SECONDS = 1;

static struct cache *cache_of(struct catalog *catalog)
{
    return container_of(catalog, struct cache, catalog);
}

static void on_pinned_file_unloaded(struct file *file)
{
    pins_request_check(&cache_of(file->catalog)->pins);
}

static void on_name_trusted(struct folder *folder, double checked_at)
{
    sweep_add_folder(&cache_of(folder->principal->catalog)->sweeps, folder, checked_at);
}

static void on_result_added(struct file *file)
{
    pins_note_result(&cache_of(file->catalog)->pins, file->result->tag, file->result->uid);
}

static void on_segment_half_dead(struct cache_segment *segment)
{
    repack_queue_add(&cache_of(segment->owner->catalog)->repacks, segment);
}

static const struct catalog_events catalog_events = {
    .file_dropped = fill_cancel_if_unwanted,
    .pinned_file_unloaded = on_pinned_file_unloaded,
    .name_trusted = on_name_trusted,
    .result_added = on_result_added,
    .segment_half_dead = on_segment_half_dead,
};

static void on_arena_changed(struct arena *arena)
{
    scheduler_wake(&container_of(arena, struct cache, arena)->scheduler);
}

/*
 * Inherited segments stay charged to the cgroup that filled them, as when a pod is replaced. They
 * must count against our limit all the same.
 */
static struct host_memory measure_memory(const struct cache *cache)
{
    struct host_memory memory = host_memory();
    uint64_t used = cache->arena.used;
    uint64_t ours = used - MIN(cache->io.unpopulated_bytes, used) + memory.own_heap;

    memory.available = MIN(memory.available, memory.total - MIN(ours, memory.total));
    return memory;
}

static void follow_host_memory(struct cache *cache)
{
    struct host_memory memory = measure_memory(cache);

    memory_gauge_measure(&cache->io.gauge, memory, cache->io.unpopulated_bytes);
    heap_tables_trim(&cache->catalog.tables, &cache->io.heap);
    if (cache->io.gauge.needs_trim)
        heap_trim(&cache->heap, cache->io.parsers);
    room_measure(&cache->room, memory.available, &cache->io);
    eviction_enforce_limit(&cache->room);
}

static bool is_using_heap(const struct cache *cache)
{
    return cache->room.fills_in_flight || cache->io.heap.working || cache->sweeps.running;
}

static void on_tick(evutil_socket_t fd, short events, void *argument)
{
    struct cache *cache = argument;

    jobs_tick(&cache->jobs);
    claims_tick(&cache->claims);
    spills_tick(&cache->spills);
    rechecks_tick(&cache->rechecks);
    /* If the scheduler has run and no fill took the spare segment, none needs it. */
    if (!cache->scheduler.is_dispatch_posted)
        spare_segment_discard(&cache->arena);
    scheduler_wake(&cache->scheduler);
    if (cache->catalog.stopping)
        return;
    clients_scan(&cache->catalog, CLIENT_SCAN_SECONDS);
    follow_host_memory(cache);
    repack_start_next(&cache->scheduler);
    sweeps_tick(&cache->sweeps);
    pin_renewal_tick(&cache->jobs);
    heap_tick(&cache->heap, cache->io.parsers, is_using_heap(cache));
    catalog_forget_idle(&cache->catalog);
    state_save_if_due(&cache->state);
}

static void connect_parts(struct cache *cache, struct event_base *loop, struct inbox *inbox,
                          const struct settings *settings)
{
    struct catalog *catalog = &cache->catalog;

    cache->arena.changed = on_arena_changed;
    *catalog = (struct catalog){
        .settings = settings, .events = &catalog_events, .inbox = inbox, .arena = &cache->arena};
    catalog_init(catalog);
    io_init(&cache->io, catalog);
    sweeps_init(&cache->sweeps, catalog);
    rechecks_init(&cache->rechecks, &cache->io);
    repack_queue_init(&cache->repacks);
    room_init(&cache->room, catalog, &cache->repacks);
    spills_init(&cache->spills, &cache->io, &cache->rechecks, &cache->rate_limit);
    cache->scheduler = (struct fill_scheduler){
        .catalog = catalog,
        .io = &cache->io,
        .room = &cache->room,
        .rechecks = &cache->rechecks,
        .spills = &cache->spills,
        .rate_limit = &cache->rate_limit,
    };
    scheduler_init(&cache->scheduler);
    claims_init(&cache->claims, catalog);
    pins_init(&cache->pins, &cache->room);
    state_init(&cache->state, catalog, &cache->pins);
    cache->jobs = (struct jobs){
        .loop = loop,
        .catalog = catalog,
        .sweeps = &cache->sweeps,
        .scheduler = &cache->scheduler,
        .pins = &cache->pins,
        .state = &cache->state,
    };
    jobs_init(&cache->jobs);
}

static int open_parts(struct cache *cache, struct event_base *loop, struct error *error)
{
    struct catalog *catalog = &cache->catalog;
    const struct settings *settings = catalog->settings;
    const struct disk_options disk = {settings->disk, settings->disk_capacity,
                                      settings->disk_reserve};
    const struct sources_options sources = {string_list_items(&settings->sources),
                                            settings->sources.count, settings->connections};
    const struct store_directory arena = {settings->arena_dir, settings->arena_readonly};
    struct stored_fds stored;

    if (sources_new(loop, catalog->inbox, &sources, &catalog->sources, error) < 0 ||
        io_start_parsers(&cache->io, error) < 0 ||
        (settings->disk && disk_open(catalog->inbox, &disk, &catalog->disk, error) < 0) ||
        arena_open(&cache->arena, loop, catalog->inbox, cache->io.parallelism.page_threads, arena,
                   &stored, error) < 0)
        return error->code;
    return state_recover(&cache->jobs, &stored, error);
}

static void apply_limits(struct cache *cache)
{
    cache->rate_limit = (struct rate_limit){.rate = cache->catalog.settings->rate};
    follow_host_memory(cache);
}

uint64_t cache_default_capacity(const struct cache *cache)
{
    uint64_t used = cache->arena.used;

    return MAX((measure_memory(cache).available + used) / 2, used);
}

int cache_new(struct event_base *loop, struct inbox *inbox, struct settings *settings,
              struct cache **cache, struct error *error)
{
    struct cache *new = alloc_one(struct cache);

    new->instance = (uint64_t)clock_wall_ns();
    new->ticker = alloc_check(event_new(loop, -1, EV_PERSIST, on_tick, new));
    connect_parts(new, loop, inbox, settings);
    *cache = new;
    if (open_parts(new, loop, error) < 0)
        return error->code;
    if (settings->capacity_is_default)
        settings->capacity = cache_default_capacity(new);
    event_add(new->ticker, &TICK);
    pin_renewal_start(&new->jobs);
    apply_limits(new);
    return 0;
}

void cache_reconfigure(struct cache *cache)
{
    sweeps_reschedule(&cache->sweeps);
    pin_renewal_reconfigure(&cache->jobs);
    apply_limits(cache);
}

bool cache_has_work(const struct cache *cache)
{
    return jobs_any_running(&cache->jobs) || !list_is_empty(&cache->pins.all);
}

void cache_stop(struct cache *cache)
{
    /* A cache that failed to start must leave the last daemon's state as it was. */
    if (evtimer_pending(cache->ticker, NULL))
        state_save(&cache->state);
    cache->arena.shutting_down = true;
    if (cache->catalog.sources)
        sources_stop(cache->catalog.sources);
    pins_end_all(&cache->pins);
    catalog_stop(&cache->catalog);
    on_tick(-1, 0, cache);
}

/* Almost all work in flight holds a reference to a principal or to a segment. */
bool cache_is_quiet(const struct cache *cache)
{
    return list_is_empty(&cache->catalog.principals) && !cache->arena.segment_count &&
           !cache->arena.spare && !cache->repacks.running && !cache->scheduler.is_dispatch_posted &&
           !cache->pins.is_locked && !cache->heap.is_trimming;
}

void cache_free(struct cache *cache)
{
    struct catalog *catalog = &cache->catalog;

    jobs_tick(&cache->jobs);
    assert(list_is_empty(&catalog->datasets) && !catalog->files.count && !catalog->segments.count);
    assert(!catalog->tables.bytes && !catalog->dead_bytes && !cache->room.table_headroom);
    event_free(cache->ticker);
    if (catalog->disk)
        disk_close(catalog->disk);
    if (catalog->sources)
        sources_free(catalog->sources);
    io_close(&cache->io);
    arena_close(&cache->arena);
    free(cache);
}
