#include "daemon/cache/fill/admission.h"

#include <math.h>

#include "daemon/cache/catalog/client.h"
#include "daemon/cache/catalog/result.h"
#include "daemon/cache/fill/eviction.h"
#include "daemon/cache/fill/fair_share.h"

/*
 * Seconds for which another dataset must have been idle to lose files. A miss must not evict a job
 * that has only paused, for example to save a checkpoint. A user asked for a warm, so it waits
 * less.
 */
static const double IDLE_FOR_MISS = 30;
static const double IDLE_FOR_WARM = 3;

/* A miss does not have a whole segment copied to gain less than this fraction of it. */
static const double MIN_DEAD_FOR_MISS = 1.0 / 32;

/* One attempt to make room. */
struct room_request {
    struct room *room;
    const struct file *file;
    enum fill_reason reason;
    uint64_t bytes;
    uint64_t target_use; /* the most that the arena may use before it takes the bytes */
    struct eviction_policy policy;
};

/* A result replaces its source's bytes, unless another user is reading or warming those. */
static const struct dataset *dataset_replaced_by(const struct file *file)
{
    const struct result *result = file->result;
    const struct dataset *sources = result && result->source ? result->source->dataset : NULL;

    if (!sources || (sources->jobs && sources->owner != result->uid) ||
        clients_of_others_are_reading(file->catalog, result->uid, sources->mark, IDLE_FOR_MISS))
        return NULL;
    return sources;
}

static struct eviction_policy policy_for(const struct file *file, enum fill_reason reason)
{
    struct eviction_policy policy = {
        .requester = file->dataset,
        .idle_seconds = reason == FILL_FOR_MISS ? IDLE_FOR_MISS : IDLE_FOR_WARM,
        .gives_way = dataset_replaced_by(file),
        .from_any_dataset = file->pins > 0,
    };

    if (reason == FILL_FOR_REPACK)
        policy.min_dead = INFINITY; /* one repack cannot wait for another */
    else if (reason == FILL_FOR_MISS && !file->pins)
        policy.min_dead = MIN_DEAD_FOR_MISS;
    return policy;
}

static bool obeys_shares(const struct room_request *request)
{
    return request->reason != FILL_FOR_REPACK && !request->file->pins;
}

static uint64_t missing_bytes(const struct room_request *request)
{
    return MAX(room_lasting_use(request->room), request->target_use) - request->target_use;
}

static bool waits_for_repack(const struct room_request *request)
{
    return request->reason != FILL_FOR_REPACK && repack_queue_is_busy(request->room->repacks);
}

/* Frees nothing, and returns false, if freeing all that is allowed would not be enough. */
static bool free_missing_bytes(const struct room_request *request, struct eviction_policy policy)
{
    if (!eviction_could_free(request->room, policy, missing_bytes(request)))
        return false;
    while (missing_bytes(request) && !waits_for_repack(request) &&
           eviction_free_some(request->room, policy))
        continue;
    return true;
}

/*
 * A warm often starts just after another dataset was last read, when that one does not yet count
 * as idle. So in its first seconds, a warm waits if there would be enough room without the datasets
 * that nobody has read since it began.
 */
static bool should_wait_for_idle(const struct room_request *request)
{
    const struct dataset *dataset = request->file->dataset;
    double age = clock_now() - dataset->warm_began_at;
    struct eviction_policy unread_since = {.requester = dataset, .idle_seconds = age};

    return request->reason == FILL_FOR_WARM && age < IDLE_FOR_WARM &&
           eviction_could_free(request->room, unread_since, missing_bytes(request));
}

static bool take_fair_share(const struct room_request *request)
{
    struct room *room = request->room;
    struct eviction_policy policy = request->policy;
    struct fair_share share =
        fair_share_of(room, policy.requester, request->bytes, policy.idle_seconds);
    int64_t before = room->catalog->totals.unpinned_footprint;

    if (!share.is_contested || !share.is_within)
        return false;
    policy.busy_keeps = share.others_keep;

    bool can_fit = free_missing_bytes(request, policy);
    int64_t evicted = before - room->catalog->totals.unpinned_footprint;
    if (evicted)
        fair_share_keep(room, (uint64_t)evicted + request->bytes);
    return can_fit;
}

static enum admission evict_for(const struct room_request *request, bool may_wait_for_fills)
{
    struct room *room = request->room;
    const struct arena *arena = room->catalog->arena;

    clients_scan(room->catalog, CLIENT_REPORT_MAX_AGE);
    bool can_fit = free_missing_bytes(request, request->policy);
    if (!can_fit && should_wait_for_idle(request))
        return ADMIT_LATER;
    if (!can_fit && obeys_shares(request))
        can_fit = take_fair_share(request);
    if (arena->used <= request->target_use)
        return ADMIT_NOW;
    if (!missing_bytes(request))
        return ADMIT_LATER;
    if (request->reason == FILL_FOR_REPACK)
        return ADMIT_NEVER;

    /* A segment cannot be evicted while a fill writes to it. */
    bool waits_for_fills = can_fit && may_wait_for_fills && room->fills_in_flight;
    /* Segments with views go one at a time: see cache_segment_would_be_freed(). */
    bool waits_for_views = request->file->pins && arena_releasing(arena);
    return waits_for_fills || waits_for_views || waits_for_repack(request) ? ADMIT_LATER
                                                                           : ADMIT_NEVER;
}

static enum admission make_room(struct room *room, const struct file *file, uint64_t bytes,
                                enum fill_reason reason, bool is_before_fetch)
{
    struct room_request request = {
        .room = room,
        .file = file,
        .reason = reason,
        .bytes = bytes + room_overhead(room),
        .policy = policy_for(file, reason),
    };
    uint64_t used = room->catalog->arena->used;
    uint64_t limit = room_limit(room);

    /* A repack may use again what it has freed, even if the arena is over its limit. */
    if (reason == FILL_FOR_REPACK && room->repacks->running)
        limit = MAX(limit, room->repacks->used_at_start);
    if (request.bytes > limit)
        return ADMIT_NEVER;
    request.target_use = limit - request.bytes;
    if (is_before_fetch && obeys_shares(&request) && used + room->kept_bytes > request.target_use)
        request.target_use -=
            MIN(request.target_use, fair_share_kept_from(room, file->dataset, request.bytes,
                                                         request.policy.idle_seconds));

    /* The files that a repack is moving need the memory that it frees. */
    if (room->repacks->running && reason != FILL_FOR_REPACK &&
        used + cache_segment_max_limit(room->catalog) > request.target_use)
        return ADMIT_LATER;
    return used <= request.target_use ? ADMIT_NOW : evict_for(&request, is_before_fetch);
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
