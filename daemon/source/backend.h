/*
 * A back end answers queries (query.h) for one source. There are two: local/ makes system calls,
 * and nfs/ sends NFSv3 calls through libnfs. Each exports a constructor, and route.c does
 * everything else through this table. All calls are made on the sources' thread.
 */
#pragma once

#include <assert.h>

#include "daemon/source/query.h"

/* A back end embeds this in its own struct. */
struct backend {
    const struct backend_ops *ops;
};

struct backend_ops {
    /* Starts a query. The back end calls query_finish() for it exactly once. */
    void (*submit)(struct backend *backend, struct query *query);

    /* Called ten times a second, for timeouts and retries. */
    void (*tick)(struct backend *backend);

    /* Fails the unfinished queries with -ECANCELED. Nothing is submitted afterwards. */
    void (*stop)(struct backend *backend);

    void (*free)(struct backend *backend);
};

static inline void backend_submit(struct backend *backend, struct query *query)
{
    assert(backend);
    backend->ops->submit(backend, query);
}

/* These three do nothing if `backend` is NULL. */
static inline void backend_tick(struct backend *backend)
{
    if (backend)
        backend->ops->tick(backend);
}

static inline void backend_stop(struct backend *backend)
{
    if (backend)
        backend->ops->stop(backend);
}

static inline void backend_free(struct backend *backend)
{
    if (backend)
        backend->ops->free(backend);
}
