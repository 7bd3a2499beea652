/*
 * A long `for` loop on the loop thread. It runs a slice of its items at a time, and clients are
 * served between the slices. So whatever it looks at may change between two steps.
 */
#pragma once

#include "daemon/base/inbox.h"

enum { SLICE_ITEMS = 256 };

struct sliced_loop {
    size_t count;
    void (*step)(struct sliced_loop *loop, size_t index);
    void (*done)(struct sliced_loop *loop); /* may free the loop, or start it again */

    /* Private. */
    struct inbox *inbox;
    struct task task;
    size_t next;
};

/* Calls `step` for each index below `count`, and then `done`. Neither runs inside this call. */
void sliced_loop_start(struct sliced_loop *loop, struct inbox *inbox, size_t count,
                       void (*step)(struct sliced_loop *loop, size_t index),
                       void (*done)(struct sliced_loop *loop));

/* For `step`: makes this step the last. A loop whose end is not known can start with SIZE_MAX. */
static inline void sliced_loop_break(struct sliced_loop *loop)
{
    loop->count = loop->next;
}
