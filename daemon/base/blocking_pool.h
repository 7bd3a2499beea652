/*
 * Threads for calls that may never return, such as system calls on a hung mount and DNS lookups.
 *
 * Unlike the pool in pool.h, this one starts threads when it needs them, and never waits for a
 * thread to end. A call can be abandoned at any time, even while it runs. A call must therefore own
 * all the memory that its `run` uses.
 */
#pragma once

#include "daemon/base/inbox.h"
#include "daemon/base/priority.h"

struct blocking_call {
    void (*run)(struct blocking_call *call);     /* on one of the pool's threads */
    void (*done)(struct blocking_call *call);    /* posted to the inbox, unless abandoned */
    void (*discard)(struct blocking_call *call); /* frees the call; runs last, on any thread */
    enum priority priority;

    struct task task;
    bool queued;
    bool abandoned;
};

struct blocking_pool;

/* Call every function here on the thread that runs `inbox`. */
struct blocking_pool *blocking_pool_new(const char *name, unsigned max_threads,
                                        struct inbox *inbox);

/* Every call must be done or abandoned first. */
void blocking_pool_free(struct blocking_pool *pool);

void blocking_pool_submit(struct blocking_pool *pool, struct blocking_call *call);
void blocking_pool_abandon(struct blocking_pool *pool, struct blocking_call *call);
