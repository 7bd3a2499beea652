#include "daemon/cache/fill/fill_waiter.h"

struct fill_waiter *fill_waiters_fastest(const struct list *waiters)
{
    struct fill_waiter *fastest = NULL;

    list_for_each (waiter, waiters, struct fill_waiter, waiter.task.link) {
        if (waiter->is_abandoned)
            continue;
        if (!rate_limit_is_set(waiter->rate_limit))
            return waiter;
        if (!fastest || waiter->rate_limit->rate > fastest->rate_limit->rate)
            fastest = waiter;
    }
    return fastest;
}
