/*
 * Worker threads. Each task's `run` is called on one of them, and then its `done` on the loop.
 *
 * Urgent tasks go first. Only a limited number of background tasks run at once, because more
 * threads than CPUs would not finish sooner, and would delay the loop thread. One background task
 * may always run, so urgent tasks cannot starve the background ones.
 */
#pragma once

#include "daemon/base/inbox.h"
#include "daemon/base/priority.h"

struct pool;

struct pool_options {
    const char *name; /* for top and perf: 15 characters at most */
    unsigned threads;
    unsigned background_threads; /* the most that run background tasks; 0 is one per CPU */
};

int pool_new(struct pool_options options, struct inbox *inbox, struct pool **pool,
             struct error *error);

/* Runs every task that was submitted, then ends the threads. */
void pool_free(struct pool *pool);

/* From any thread. */
void pool_submit(struct pool *pool, struct task *task, enum priority priority);

/*
 * Lowers the calling thread's CPU priority below the loop's. For any thread that does heavy work.
 */
void pool_renice_thread(void);
