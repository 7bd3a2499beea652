/*
 * Threads for calls that may never return: those on a hung mount, and name lookups. Unlike a pool,
 * a pool starts its threads as it needs them and never waits for one, and an call can be
 * abandoned at any time. So an call owns everything that its `run` touches.
 */
#pragma once

#include "daemon/base/inbox.h"
#include "daemon/base/priority.h"

struct blocking_call {
    void (*run)(struct blocking_call *call);     /* on one of the pool's threads */
    void (*done)(struct blocking_call *call);    /* by the inbox, unless it was abandoned */
    void (*discard)(struct blocking_call *call); /* frees it, last of all, on any thread */
    enum priority priority;

    struct task task;
    bool queued;
    bool abandoned;
};

struct blocking_pool;

/* All calls are made on the thread that runs `inbox`. */
struct blocking_pool *blocking_pool_new(const char *name, unsigned max_threads,
                                        struct inbox *inbox);

/* Every call is done or abandoned by now. */
void blocking_pool_free(struct blocking_pool *pool);

void blocking_pool_submit(struct blocking_pool *pool, struct blocking_call *call);
void blocking_pool_abandon(struct blocking_pool *pool, struct blocking_call *call);
