#include "daemon/cache/fill/eviction.h"

#include "daemon/base/log.h"
#include "proto/units.h"

static bool allows(struct eviction_policy policy, const struct dataset *dataset)
{
    if (!dataset->totals.evictable_footprint)
        return false;
    return policy.from_any_dataset ||
           (dataset != policy.requester && !dataset_is_in_use(dataset, policy.idle_seconds));
}

uint64_t eviction_possible_bytes(const struct room *room, struct eviction_policy policy)
{
    uint64_t bytes = 0;

    list_for_each (dataset, &room->catalog->datasets, struct dataset, link)
        if (allows(policy, dataset))
            bytes += (uint64_t)dataset->totals.evictable_footprint +
                     dataset->segment_count * segment_overhead();
    return bytes;
}

static struct dataset *choose_dataset(const struct room *room, struct eviction_policy policy)
{
    struct dataset *victim = NULL;

    list_for_each (dataset, &room->catalog->datasets, struct dataset, link)
        if (allows(policy, dataset) &&
            (!victim || dataset_idle_seconds(dataset) > dataset_idle_seconds(victim)))
            victim = dataset;
    return victim;
}

/* The newest, so that a client that reads the files in order still finds the first ones. */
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

/*
 * Evicts the unpinned files from one segment that also has pinned ones. Their memory is freed only
 * when the segment is repacked.
 */
static bool evict_around_pins(struct room *room, struct dataset *dataset)
{
    list_for_each (file, &dataset->files, struct file, in_dataset) {
        struct cache_segment *segment = file->segment;

        if (!segment || file->pins || segment->references)
            continue;
        repack_queue_add(room->repacks, cache_segment_ref(segment));
        list_for_each (neighbour, &segment->files, struct file, in_segment)
            if (!neighbour->pins)
                file_evict(neighbour);
        cache_segment_unref(segment);
        return true;
    }
    return false;
}

bool eviction_evict_one(struct room *room, struct eviction_policy policy)
{
    struct dataset *victim = choose_dataset(room, policy);

    if (!victim)
        return false;

    struct cache_segment *segment = choose_segment(victim, false);
    if (!segment)
        return !repack_queue_is_busy(room->repacks) && evict_around_pins(room, victim);
    files_evict_segment(segment);
    return true;
}

static bool evict_pinned(struct catalog *catalog)
{
    list_for_each (dataset, &catalog->datasets, struct dataset, link) {
        struct cache_segment *segment = choose_segment(dataset, true);

        if (!segment)
            continue;
        if (segment->pinned_count)
            log_error("evicting %d PINNED files of %s: nothing else is left to give back",
                      segment->pinned_count, dataset->name);
        files_evict_segment(segment);
        return true;
    }
    return false;
}

void eviction_enforce_limit(struct room *room)
{
    struct catalog *catalog = room->catalog;
    /* The host does not yet show memory that was freed a moment ago. Do not evict for it twice. */
    uint64_t limit =
        MIN(catalog->settings->capacity, room->ceiling + arena_just_freed(catalog->arena));
    bool is_exceeded = room_lasting_use(room) > limit && catalog->segments.count;

    if (is_exceeded && !room->is_exceeded)
        log_warning("shedding files: the cache uses %s, and has room for %s (%s is available, "
                    "and the reserve is %s)",
                    units_size(catalog->arena->used).text, units_size(limit).text,
                    units_size(room->available).text, units_size(catalog->settings->reserve).text);
    room->is_exceeded = is_exceeded;
    while (room_lasting_use(room) > limit) {
        if (eviction_evict_one(room, (struct eviction_policy){.from_any_dataset = true}))
            continue;
        /* Segments that are being filled or repacked can soon be evicted instead of pinned ones. */
        if (room->fills_in_flight || repack_queue_is_busy(room->repacks) || !evict_pinned(catalog))
            break;
    }
}
