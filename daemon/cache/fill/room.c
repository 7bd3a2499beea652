#include "daemon/cache/fill/room.h"

#include "daemon/base/log.h"
#include "daemon/cache/catalog/client.h"
#include "daemon/cache/fill/repack.h"
#include "daemon/common/host.h"
#include "proto/units.h"

/* A miss spares a dataset that has paused, for a checkpoint say. A warm was asked for by name. */
static const double IDLE_FOR_MISS = 30;
static const double IDLE_FOR_WARM = 3;
static const double IDLE_FOR_ANY = -1;

uint64_t room_limit(const struct cache *cache)
{
    return MIN(cache->settings->capacity, cache->ceiling);
}

static bool is_fair_game(const struct dataset *dataset, const struct dataset *asker, double idle)
{
    return dataset->totals.evictable_footprint &&
           (idle == IDLE_FOR_ANY || (dataset != asker && !dataset_is_in_use(dataset, idle)));
}

/* The newest, which is the smallest loss to a reader that goes through the files in order. */
static struct cache_segment *choose_segment(const struct dataset *dataset, bool with_pins)
{
    for (struct list *at = dataset->segments.previous; at != &dataset->segments;
         at = at->previous) {
        struct cache_segment *segment = container_of(at, struct cache_segment, in_dataset);

        if (!segment->references && (with_pins || !segment->pinned_count))
            return segment;
    }
    return NULL;
}

/* The pinned files on a segment stay, and repacking then frees the rest. */
static bool evict_around_pins(struct dataset *dataset)
{
    list_for_each (file, &dataset->files, struct file, in_dataset) {
        struct cache_segment *segment = file->segment;

        if (!segment || file->pins || segment->references)
            continue;
        repack_request(cache_segment_ref(segment));
        list_for_each (neighbour, &segment->files, struct file, in_segment) {
            if (!neighbour->pins) {
                file->cache->counters.evictions++;
                file_unload(neighbour);
            }
        }
        cache_segment_unref(segment);
        repack_next(dataset->cache);
        return true;
    }
    return false;
}

/* Returns false if there is nothing to take just now. */
static bool evict_one(struct cache *cache, const struct dataset *asker, double idle)
{
    struct dataset *victim = NULL;

    list_for_each (dataset, &cache->datasets, struct dataset, link)
        if (is_fair_game(dataset, asker, idle) &&
            (!victim || dataset_idle_seconds(dataset) > dataset_idle_seconds(victim)))
            victim = dataset;
    if (!victim)
        return false;

    struct cache_segment *segment = choose_segment(victim, false);
    if (!segment)
        return !repack_is_pending(cache) && evict_around_pins(victim);
    cache_segment_evict(segment);
    return true;
}

/* What will be in use once the memory that is on its way back has come. */
static uint64_t lasting_use(const struct cache *cache)
{
    return cache->arena.used - arena_releasing(&cache->arena);
}

static uint64_t evictable(const struct cache *cache, const struct dataset *asker, double idle)
{
    uint64_t bytes = 0;

    list_for_each (dataset, &cache->datasets, struct dataset, link)
        if (is_fair_game(dataset, asker, idle))
            bytes += (uint64_t)dataset->totals.evictable_footprint +
                     dataset->segment_count * segment_overhead();
    return bytes;
}

/* Whether a young warm would fit if what has not been read since it began turned out to be idle. */
static bool may_fall_idle(const struct dataset *asker, uint64_t limit)
{
    double age = clock_now() - asker->warm_began_at;

    return age < IDLE_FOR_WARM &&
           lasting_use(asker->cache) <= limit + evictable(asker->cache, asker, age);
}

enum room_answer room_ask(const struct file *file, uint64_t bytes, enum room_claim claim)
{
    struct cache *cache = file->cache;
    uint64_t limit = room_limit(cache);

    bytes += segment_overhead();
    if (bytes > limit)
        return ROOM_NEVER;
    limit -= bytes;
    /* A repack's moves have the first call on what it frees. */
    if (cache->repack && claim != ROOM_FOR_REPACK &&
        cache->arena.used + CACHE_SEGMENT_MAX_LIMIT > limit)
        return ROOM_SOON;
    if (cache->arena.used <= limit)
        return ROOM_NOW;

    double idle = claim == ROOM_FOR_MISS ? IDLE_FOR_MISS : IDLE_FOR_WARM;
    if (file->pins)
        idle = IDLE_FOR_ANY;
    clients_scan(cache, 0.01);

    /* Nothing is evicted for a file that would not fit even so. */
    bool can_fit = lasting_use(cache) <= limit + evictable(cache, file->dataset, idle);
    while (can_fit && lasting_use(cache) > limit && evict_one(cache, file->dataset, idle))
        continue;
    if (cache->arena.used <= limit)
        return ROOM_NOW;
    if (lasting_use(cache) <= limit)
        return ROOM_SOON;

    bool is_settling = repack_is_pending(cache) || (can_fit && cache->table_headroom) ||
                       (claim == ROOM_FOR_WARM && may_fall_idle(file->dataset, limit));
    return claim != ROOM_FOR_REPACK && is_settling ? ROOM_SOON : ROOM_NEVER;
}

static bool evict_pinned(struct cache *cache)
{
    list_for_each (dataset, &cache->datasets, struct dataset, link) {
        struct cache_segment *segment = choose_segment(dataset, true);

        if (!segment)
            continue;
        if (segment->pinned_count)
            log_error("evicting %d PINNED files of %s: nothing else is left to give back",
                      segment->pinned_count, dataset->name);
        cache_segment_evict(segment);
        return true;
    }
    return false;
}

static void shed(struct cache *cache)
{
    uint64_t limit =
        MIN(cache->settings->capacity, cache->ceiling + arena_just_freed(&cache->arena));
    bool is_over = lasting_use(cache) > limit && cache->segments.count;

    if (is_over && !cache->shedding)
        log_warning("shedding files: the cache uses %s, and has room for %s (%s is available, "
                    "and the reserve is %s)",
                    units_size(cache->arena.used).text, units_size(limit).text,
                    units_size(cache->available).text, units_size(cache->settings->reserve).text);
    cache->shedding = is_over;
    while (lasting_use(cache) > limit) {
        if (evict_one(cache, NULL, IDLE_FOR_ANY))
            continue;
        /* Whatever is being filled or repacked can be taken in a moment, and goes before pins. */
        if (cache->table_headroom || repack_is_pending(cache) || !evict_pinned(cache))
            break;
    }
}

void room_tick(struct cache *cache)
{
    uint64_t occupied = cache->arena.used - MIN(cache->unpopulated_bytes, cache->arena.used);
    uint64_t reserve = cache->settings->reserve;

    cache->available = host_memory().available;
    cache->ceiling = MAX(occupied + cache->available, reserve) - reserve;
    cache->ceiling =
        MIN(cache->ceiling,
            MAX(cache->arena.used, occupied + cache->arena.store->free_space(cache->arena.store)));
    shed(cache);
}
