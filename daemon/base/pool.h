/*
 * Worker threads. Each task's `run` is called on one of them, then its `done` on the loop.
 *
 * Bulk work, such as a warm's, goes behind the rest, and only so much of it runs at once: threads
 * beyond the number of CPUs finish it no sooner, and the loop would queue behind them all. One bulk
 * task may always run, so it is never starved.
 */
#pragma once

#include "daemon/base/inbox.h"
#include "daemon/base/priority.h"

struct pool;

struct pool_options {
    const char *name; /* for top and perf: 15 characters at most */
    unsigned threads;
    unsigned background_threads; /* how many of them may run bulk tasks; 0 for one per CPU */
};

int pool_new(struct pool_options options, struct inbox *inbox, struct pool **pool,
             struct error *error);

/* Runs every task that was submitted, then ends the threads. */
void pool_free(struct pool *pool);

/* From any thread. */
void pool_submit(struct pool *pool, struct task *task, enum priority priority);

/* For any thread that does heavy work: lets the loop have a CPU before it does. */
void pool_renice_thread(void);
