/*
 * Holds back the paced queries of one source (source_pace in source.h). A query is charged for one
 * call when it starts, and for its other calls when it ends. After a pause, a tenth of a second's
 * calls may start together.
 */
#pragma once

#include "daemon/source/query.h"

struct pacer {
    struct list queues[2]; /* by priority */
    double ready_at;
    unsigned started;
};

void pacer_init(struct pacer *pacer);

static inline bool pacer_applies_to(const struct query *query)
{
    return query->pace && query->pace->calls_per_second;
}

void pacer_add(struct pacer *pacer, struct query *query);

/* The next query that may start now, or NULL. With `ignore_limit`, any that is waiting. */
struct query *pacer_next(struct pacer *pacer, bool ignore_limit);

void pacer_end(struct pacer *pacer, const struct query *query);
