/* A task that waits for an outcome. Its `done` comes by the inbox, so never inside a call. */
#pragma once

#include "daemon/base/inbox.h"

struct waiter {
    struct task task; /* the owner sets `done` */
    int status;
};

static inline void waiter_wake(struct inbox *inbox, struct waiter *waiter, int status)
{
    waiter->status = status;
    inbox_post(inbox, &waiter->task);
}

static inline void waiters_wake(struct inbox *inbox, struct list *waiters, int status)
{
    for (struct waiter *waiter; (waiter = list_pop(waiters, struct waiter, task.link));)
        waiter_wake(inbox, waiter, status);
}
