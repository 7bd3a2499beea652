#include "daemon/cache/transit.h"

enum { TRANSIT_BUDGET = 512 << 20 };

static void admit(struct cache *cache)
{
    list_for_each (transit, &cache->transit_queue, struct transit, task.link) {
        if (cache->in_transit && cache->in_transit + transit->bytes > TRANSIT_BUDGET)
            return;
        cache->in_transit += transit->bytes;
        list_remove(&transit->task.link);
        inbox_post(cache->inbox, &transit->task);
    }
}

void transit_claim(struct cache *cache, struct transit *transit, uint64_t bytes)
{
    transit->bytes = bytes;
    list_append(&cache->transit_queue, &transit->task.link);
    admit(cache);
}

void transit_release(struct cache *cache, struct transit *transit)
{
    cache->in_transit -= transit->bytes;
    transit->bytes = 0;
    admit(cache);
}
