#include "daemon/cache/lane.h"

#include <errno.h>

#include "daemon/cache/shelf.h"

enum {
    LANE_BYTES = 128 << 20,
    LANE_FILES = 512,
};

void lane_join(struct fill *fill)
{
    struct cache *cache = fill->ticket.as->cache;
    struct list *waiting = &cache->lanes[fill->priority].waiting;

    fill->state = FILL_WAITING;
    list_remove(&fill->link);
    /* A repack goes to the front, because the others may be waiting for it. */
    list_append(fill->memory ? waiting->next : waiting, &fill->link);
    lanes_pump(cache);
}

void lane_leave(struct fill *fill)
{
    if (!fill->lane)
        return;
    fill->lane->bytes -= fill_weight(fill);
    fill->lane->count--;
    fill->lane = NULL;
}

/* Returns false if the fill must wait, and so must those behind it. */
static bool admit(struct cache *cache, struct fill_lane *lane, struct fill *fill)
{
    const struct file *file = fill->ticket.file;
    enum room_answer answer = room_ask(file, file->footprint, fill->claim);

    /* Tables come second. Near the limit, leave them the room rather than waste their files. */
    if (answer == ROOM_SOON ||
        (answer == ROOM_NOW && cache->promised && !fill->memory &&
         cache->arena.used + cache->promised + file->footprint > room_limit(cache)))
        return false;
    if (fill->priority == PRIORITY_URGENT)
        cache->refused_at = 0;
    if (answer == ROOM_NEVER) {
        fill_refuse(fill);
        return true;
    }
    if (!shelf_prepare(&fill->ticket))
        return false;
    fill->lane = lane;
    lane->bytes += fill_weight(fill);
    lane->count++;
    fill_begin(fill);
    return true;
}

/*
 * The room may be held by a warm that takes hours, or by a source that is down. After a moment,
 * clients read through instead, and their fills wait on in the background.
 */
static bool step_aside(struct cache *cache, struct fill *fill)
{
    if (fill->priority == PRIORITY_BACKGROUND || fill->memory)
        return false;
    if (cache->refused_at == 0)
        cache->refused_at = clock_now();
    if (clock_now() - cache->refused_at < PATIENCE_SHORT)
        return false;
    fill_wake_clients(fill, -ENOSPC);
    fill->priority = PRIORITY_BACKGROUND;
    lane_join(fill);
    return true;
}

static void pump_lane(struct cache *cache, struct fill_lane *lane)
{
    /* Each admission asks for another pump, so stopping early loses nothing. */
    for (int turn = 0; turn < SLICE / 4; turn++) {
        struct fill *fill = list_first(&lane->waiting, struct fill, link);
        bool is_full = lane->bytes >= LANE_BYTES || lane->count >= LANE_FILES;

        if (!fill || (is_full && !fill->memory) || !pace_is_ready(fill_paces(fill).daemon) ||
            !(admit(cache, lane, fill) || step_aside(cache, fill)))
            return;
    }
}

static void pump(struct task *task)
{
    struct cache *cache = container_of(task, struct cache, pump);

    cache->pump_posted = false;
    list_for_each (fill, &cache->parsed, struct fill, link)
        fill_place_table(fill);
    list_for_each (fill, &cache->hungry, struct fill, link)
        fill_feed(fill);
    pump_lane(cache, &cache->lanes[PRIORITY_URGENT]);
    pump_lane(cache, &cache->lanes[PRIORITY_BACKGROUND]);
}

void lanes_pump(struct cache *cache)
{
    if (cache->pump_posted)
        return;
    cache->pump_posted = true;
    cache->pump.done = pump;
    inbox_post(cache->inbox, &cache->pump);
}
