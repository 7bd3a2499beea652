#include "daemon/cache/fill/fair_share.h"

enum { MARGINS_IN_LIMIT = 32 };

static const double KEEP_SECONDS = 30;

struct fair_share fair_share_of(const struct room *room, const struct dataset *requester,
                                uint64_t bytes, double idle_seconds)
{
    uint64_t limit = room_limit(room);
    uint64_t own = (uint64_t)requester->totals.unpinned_footprint;
    uint64_t total = own + limit - MIN(room_lasting_use(room), limit);
    unsigned count = 1;

    list_for_each (dataset, &room->catalog->datasets, struct dataset, link) {
        if (dataset != requester && dataset->totals.unpinned_footprint &&
            dataset_is_in_use(dataset, idle_seconds)) {
            total += (uint64_t)dataset->totals.unpinned_footprint;
            count++;
        }
    }

    uint64_t share = total / count;
    return (struct fair_share){
        .is_contested = count > 1,
        .is_within = own + bytes <= share,
        .others_keep =
            share + MIN(limit / MARGINS_IN_LIMIT, cache_segment_max_limit(room->catalog)),
    };
}

void fair_share_keep(struct room *room, uint64_t bytes)
{
    room->kept_bytes = bytes;
    room->kept_until = clock_now() + KEEP_SECONDS;
}

uint64_t fair_share_kept_from(const struct room *room, const struct dataset *requester,
                              uint64_t bytes, double idle_seconds)
{
    if (clock_now() > room->kept_until)
        return 0;

    struct fair_share share = fair_share_of(room, requester, bytes, idle_seconds);
    return share.is_contested && !share.is_within ? room->kept_bytes : 0;
}
