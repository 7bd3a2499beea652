/*
 * Threads for calls that may never return: those on a hung mount, and name lookups. Unlike a pool,
 * a crew starts its threads as it needs them and never waits for one, and an errand can be
 * abandoned at any time. So an errand owns everything that its `run` touches.
 */
#pragma once

#include "daemon/base/inbox.h"
#include "daemon/base/priority.h"

struct errand {
    void (*run)(struct errand *errand);     /* on one of the crew's threads */
    void (*done)(struct errand *errand);    /* by the inbox, unless it was abandoned */
    void (*discard)(struct errand *errand); /* frees it, last of all, on any thread */
    enum priority priority;

    struct task task;
    bool queued;
    bool abandoned;
};

struct crew;

/* All calls are made on the thread that runs `inbox`. */
struct crew *crew_new(const char *name, unsigned most_threads, struct inbox *inbox);

/* Every errand is done or abandoned by now. */
void crew_free(struct crew *crew);

void crew_submit(struct crew *crew, struct errand *errand);
void crew_abandon(struct crew *crew, struct errand *errand);
