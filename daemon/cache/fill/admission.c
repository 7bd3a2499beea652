#include "daemon/cache/fill/admission.h"

#include "daemon/cache/catalog/client.h"
#include "daemon/cache/fill/eviction.h"

/*
 * Seconds for which another dataset must have been idle to lose files. A miss must not evict a job
 * that has only paused, for example to save a checkpoint. A user asked for a warm, so it waits
 * less.
 */
static const double IDLE_FOR_MISS = 30;
static const double IDLE_FOR_WARM = 3;

/* Before evicting, the reports of what clients are reading must be at most this old. */
static const double REPORT_AGE_SECONDS = 0.01;

static struct eviction_policy policy_for(const struct file *file, enum fill_reason reason)
{
    return (struct eviction_policy){
        .requester = file->dataset,
        .idle_seconds = reason == FILL_FOR_MISS ? IDLE_FOR_MISS : IDLE_FOR_WARM,
        .from_any_dataset = file->pins > 0,
    };
}

static bool can_evict_down_to(const struct room *room, struct eviction_policy policy, uint64_t use)
{
    return room_lasting_use(room) <= use + eviction_possible_bytes(room, policy);
}

/*
 * A warm often starts just after another dataset was last read, when that one does not yet count
 * as idle. So in its first seconds, a warm waits if there would be enough room without the datasets
 * that nobody has read since it began.
 */
static bool should_wait_for_idle(const struct room *room, const struct dataset *dataset,
                                 uint64_t use)
{
    double age = clock_now() - dataset->warm_began_at;
    struct eviction_policy unread_since = {.requester = dataset, .idle_seconds = age};

    return age < IDLE_FOR_WARM && can_evict_down_to(room, unread_since, use);
}

static enum admission make_room(struct room *room, const struct file *file, uint64_t bytes,
                                enum fill_reason reason, bool may_wait_for_fills)
{
    const struct arena *arena = room->catalog->arena;

    bytes += segment_overhead();
    if (bytes > room_limit(room))
        return ADMIT_NEVER;

    uint64_t target_use = room_limit(room) - bytes;
    /* The files that a repack is moving need the memory that it frees. */
    if (room->repacks->running && reason != FILL_FOR_REPACK &&
        arena->used + CACHE_SEGMENT_MAX_LIMIT > target_use)
        return ADMIT_LATER;
    if (arena->used <= target_use)
        return ADMIT_NOW;

    clients_scan(room->catalog, REPORT_AGE_SECONDS);
    struct eviction_policy policy = policy_for(file, reason);
    /* Evict nothing if evicting everything that is allowed would not be enough. */
    bool can_fit = can_evict_down_to(room, policy, target_use);
    while (can_fit && room_lasting_use(room) > target_use && eviction_evict_one(room, policy))
        continue;
    if (arena->used <= target_use)
        return ADMIT_NOW;
    if (room_lasting_use(room) <= target_use)
        return ADMIT_LATER;
    if (reason == FILL_FOR_REPACK)
        return ADMIT_NEVER;

    /* A segment cannot be evicted while a fill writes to it. */
    bool waits_for_fills = can_fit && may_wait_for_fills && room->fills_in_flight;
    if (waits_for_fills || repack_queue_is_busy(room->repacks) ||
        (reason == FILL_FOR_WARM && should_wait_for_idle(room, file->dataset, target_use)))
        return ADMIT_LATER;
    return ADMIT_NEVER;
}

enum admission admission_make_room_for_file(struct room *room, const struct file *file,
                                            enum fill_reason reason)
{
    enum admission admission = make_room(room, file, file->footprint, reason, true);
    uint64_t use = room->catalog->arena->used + file->footprint + room->table_headroom;

    /* If a fetched file finds no room for its table, the fetch was wasted. So tables go first. */
    if (admission == ADMIT_NOW && reason != FILL_FOR_REPACK && room->fills_in_flight &&
        use > room_limit(room))
        return ADMIT_LATER;
    return admission;
}

/* The caller is itself a fill in flight. If such fills waited for each other, none would end. */
enum admission admission_make_room_for_table(struct room *room, const struct file *file,
                                             uint64_t bytes, enum fill_reason reason)
{
    return make_room(room, file, bytes, reason, false);
}
