#include "daemon/cache/fill/eviction.h"

#include "daemon/base/log.h"
#include "daemon/cache/catalog/client.h"
#include "proto/units.h"

/* A segment that is this dead is quick enough to repack that no file is evicted instead. */
static const double WORTH_REPACKING = 1.0 / 8;

static const uint64_t KEEPS_ALL = UINT64_MAX;

/* The dataset may lose files while its unpinned ones take more than this. */
static uint64_t bytes_kept(struct eviction_policy policy, const struct dataset *dataset)
{
    if (!dataset->totals.unpinned_footprint)
        return KEEPS_ALL;
    if (policy.from_any_dataset || dataset == policy.gives_way)
        return 0;
    if (dataset == policy.requester)
        return KEEPS_ALL;
    if (!dataset_is_in_use(dataset, policy.idle_seconds))
        return 0;
    return policy.busy_keeps ? policy.busy_keeps : KEEPS_ALL;
}

/*
 * The bytes that a repack should free, or 0. The records of files whose tables found no room do not
 * count. Freeing them would only let the next such file be fetched in vain.
 */
static uint64_t repack_gain(struct eviction_policy policy, const struct cache_segment *segment,
                            double min_dead)
{
    uint64_t bytes = segment->dead_bytes - segment->refused_bytes;

    /* If a view lasts, the moved files find no room. Only one who may evict them takes that risk.
     */
    if (cache_segment_is_viewed(segment) && !policy.from_any_dataset)
        return 0;
    return (double)bytes >= min_dead * (double)segment_charge(segment->storage) ? bytes : 0;
}

static uint64_t eviction_gain(const struct cache_segment *segment)
{
    if (!segment->pinned_count)
        return segment_charge(segment->storage);
    return segment->unpinned_footprint ? (uint64_t)segment->unpinned_footprint + segment->dead_bytes
                                       : 0;
}

static struct cache_segment *segment_before(const struct dataset *dataset, const struct list *link)
{
    return link->previous == &dataset->segments
               ? NULL
               : container_of(link->previous, struct cache_segment, in_dataset);
}

/* Segments are evicted in this order, so that a client that reads in order finds the first files.
 */
#define for_each_newest_first(segment, dataset)                                                    \
    for (struct cache_segment *segment = segment_before(dataset, &(dataset)->segments); (segment); \
         (segment) = segment_before(dataset, &(segment)->in_dataset))

static uint64_t possible_gain(struct eviction_policy policy, const struct dataset *dataset)
{
    uint64_t size = (uint64_t)dataset->totals.unpinned_footprint;
    uint64_t kept = bytes_kept(policy, dataset);
    uint64_t total = 0;

    if (size <= kept && !dataset->catalog->dead_bytes)
        return 0;
    for_each_newest_first (segment, dataset) {
        uint64_t evicted = size > kept ? eviction_gain(segment) : 0;
        uint64_t gain = evicted ? evicted : repack_gain(policy, segment, policy.min_dead);

        if (!gain || !cache_segment_would_be_freed(segment))
            continue;
        total += gain;
        if (kept)
            size -= MIN(evicted, size);
    }
    return total;
}

bool eviction_could_free(const struct room *room, struct eviction_policy policy, uint64_t bytes)
{
    list_for_each (dataset, &room->catalog->datasets, struct dataset, link)
        if (bytes)
            bytes -= MIN(possible_gain(policy, dataset), bytes);
    return !bytes;
}

static bool can_go_now(const struct cache_segment *segment)
{
    return !segment->references && cache_segment_would_be_freed(segment);
}

/* Lower is better. Pinned files must be moved, and views may delay the freeing. */
static int cost_of_evicting(const struct cache_segment *segment)
{
    return 2 * (segment->pinned_count > 0) + cache_segment_is_viewed(segment);
}

static struct cache_segment *choose_segment(const struct dataset *dataset, bool may_repack)
{
    struct cache_segment *best = NULL;

    for_each_newest_first (segment, dataset) {
        if (!eviction_gain(segment) || (segment->pinned_count && !may_repack) ||
            (best && cost_of_evicting(segment) >= cost_of_evicting(best)) || !can_go_now(segment))
            continue;
        best = segment;
        if (!cost_of_evicting(best))
            break;
    }
    return best;
}

static bool goes_before(struct eviction_policy policy, const struct dataset *a,
                        const struct dataset *b)
{
    bool a_is_busy = bytes_kept(policy, a) > 0;
    bool b_is_busy = bytes_kept(policy, b) > 0;

    if (a == policy.gives_way || b == policy.gives_way)
        return a == policy.gives_way;
    if (a_is_busy != b_is_busy)
        return b_is_busy;
    if (a_is_busy)
        return a->totals.unpinned_footprint > b->totals.unpinned_footprint;
    return dataset_idle_seconds(a) > dataset_idle_seconds(b);
}

/* If the segment also has pinned files, its memory is freed only when it is repacked. */
static void evict_unpinned(struct room *room, struct cache_segment *segment)
{
    repack_queue_add(room->repacks, cache_segment_ref(segment));
    list_for_each (file, &segment->files, struct file, in_segment)
        if (!file->pins)
            file_evict(file);
    cache_segment_unref(segment);
}

static bool evict_one(struct room *room, struct eviction_policy policy)
{
    bool may_repack = !repack_queue_is_busy(room->repacks);
    struct cache_segment *victim = NULL;

    list_for_each (dataset, &room->catalog->datasets, struct dataset, link) {
        if ((uint64_t)dataset->totals.unpinned_footprint <= bytes_kept(policy, dataset) ||
            (victim && !goes_before(policy, dataset, victim->dataset)))
            continue;

        struct cache_segment *segment = choose_segment(dataset, may_repack);
        victim = segment ? segment : victim;
    }
    if (victim)
        evict_unpinned(room, victim);
    return victim;
}

/* Skips the segments that may be evicted whole, because their files may be the next to go. */
static bool repack_one(struct room *room, struct eviction_policy policy, double min_dead)
{
    struct cache_segment *best = NULL;
    uint64_t best_gain = 0;

    if (!room->catalog->dead_bytes || repack_queue_is_busy(room->repacks))
        return false;
    list_for_each (dataset, &room->catalog->datasets, struct dataset, link) {
        bool may_be_evicted = bytes_kept(policy, dataset) == 0;

        for_each_newest_first (segment, dataset) {
            uint64_t gain = may_be_evicted && !segment->pinned_count
                                ? 0
                                : repack_gain(policy, segment, min_dead);

            if (gain > best_gain && can_go_now(segment)) {
                best = segment;
                best_gain = gain;
            }
        }
    }
    if (best)
        repack_queue_add(room->repacks, best);
    return best;
}

bool eviction_free_some(struct room *room, struct eviction_policy policy)
{
    return repack_one(room, policy, MAX(policy.min_dead, WORTH_REPACKING)) ||
           evict_one(room, policy) || repack_one(room, policy, policy.min_dead);
}

static bool evict_pinned(struct catalog *catalog)
{
    list_for_each (dataset, &catalog->datasets, struct dataset, link) {
        for_each_newest_first (segment, dataset) {
            if (!can_go_now(segment))
                continue;
            if (segment->pinned_count)
                log_error("evicting %d PINNED files of %s: nothing else is left to give back",
                          segment->pinned_count, dataset->name);
            files_evict_segment(segment);
            return true;
        }
    }
    return false;
}

void eviction_enforce_limit(struct room *room)
{
    const struct eviction_policy policy = {.from_any_dataset = true};
    struct catalog *catalog = room->catalog;
    /* The host does not yet show memory that was freed a moment ago. Do not evict for it twice. */
    uint64_t limit = MIN(catalog->settings->capacity,
                         room->ceiling + room->heap_slack + arena_just_freed(catalog->arena));
    bool is_exceeded = room_lasting_use(room) > limit && catalog->segments.count;

    if (is_exceeded && !room->is_exceeded)
        log_warning("shedding files: the cache uses %s, and has room for %s (%s is available, "
                    "and the reserve is %s)",
                    units_size(catalog->arena->used).text, units_size(limit).text,
                    units_size(room->available).text, units_size(catalog->settings->reserve).text);
    room->is_exceeded = is_exceeded;
    if (is_exceeded)
        clients_scan(catalog, 0);
    while (room_lasting_use(room) > limit) {
        /* Evicting comes first here, because a repack needs memory before it frees any. */
        if (evict_one(room, policy) || repack_one(room, policy, WORTH_REPACKING))
            continue;
        /* Segments that are being filled or repacked can soon be evicted instead of pinned ones. */
        if (room->fills_in_flight || repack_queue_is_busy(room->repacks) || !evict_pinned(catalog))
            break;
    }
}
