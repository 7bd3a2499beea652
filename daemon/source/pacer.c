#include "daemon/source/pacer.h"

#include <sys/param.h>

#include "proto/clock.h"

/* The time between two ticks of the sources. With less, part of the budget would go unused. */
static const double BURST_SECONDS = 0.1;

void pacer_init(struct pacer *pacer)
{
    *pacer = (struct pacer){0};
    list_init(&pacer->queues[PRIORITY_BACKGROUND]);
    list_init(&pacer->queues[PRIORITY_URGENT]);
}

static void charge(struct pacer *pacer, const struct query *query, unsigned calls)
{
    pacer->ready_at = MAX(pacer->ready_at, clock_now() - BURST_SECONDS) +
                      (double)calls / query->pace->calls_per_second;
}

void pacer_add(struct pacer *pacer, struct query *query)
{
    query->pace->was_delayed |= pacer->ready_at > clock_now();
    list_append(&pacer->queues[query->pace->priority], &query->task.link);
}

struct query *pacer_next(struct pacer *pacer, bool ignore_limit)
{
    struct list *urgent = &pacer->queues[PRIORITY_URGENT];
    struct list *background = &pacer->queues[PRIORITY_BACKGROUND];
    bool takes_background =
        list_is_empty(urgent) || (pacer->started % 4 == 3 && !list_is_empty(background));

    if (!ignore_limit && pacer->ready_at > clock_now())
        return NULL;

    struct query *query = list_pop(takes_background ? background : urgent, struct query, task.link);
    if (query) {
        pacer->started++;
        charge(pacer, query, 1);
    }
    return query;
}

void pacer_end(struct pacer *pacer, const struct query *query)
{
    if (query->calls > 1)
        charge(pacer, query, query->calls - 1);
}
