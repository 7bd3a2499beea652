/* Worker threads. Each task's `run` is called on one of them, then its `done` on the loop. */
#pragma once

#include "daemon/base/inbox.h"

struct pool;

/* `name` labels the threads in top and perf: 15 characters at most. */
int pool_new(const char *name, unsigned threads, struct inbox *inbox, struct pool **pool,
             struct error *error);

/* Runs every task that was submitted, then ends the threads. */
void pool_free(struct pool *pool);

/* From any thread. */
void pool_submit(struct pool *pool, struct task *task);
