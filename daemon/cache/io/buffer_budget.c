#include "daemon/cache/io/buffer_budget.h"

enum { BUDGET_BYTES = 512 << 20 };

static void admit(struct cache *cache)
{
    list_for_each (claim, &cache->buffer_claims, struct buffer_claim, task.link) {
        if (cache->buffer_bytes && cache->buffer_bytes + claim->bytes > BUDGET_BYTES)
            return;
        cache->buffer_bytes += claim->bytes;
        list_remove(&claim->task.link);
        inbox_post(cache->inbox, &claim->task);
    }
}

void buffer_budget_claim(struct cache *cache, struct buffer_claim *claim, uint64_t bytes)
{
    claim->bytes = bytes;
    list_append(&cache->buffer_claims, &claim->task.link);
    admit(cache);
}

void buffer_budget_release(struct cache *cache, struct buffer_claim *claim)
{
    cache->buffer_bytes -= claim->bytes;
    claim->bytes = 0;
    admit(cache);
}
