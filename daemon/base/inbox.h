/*
 * How work reaches the loop thread. Any thread posts a task, and the loop calls its `done`. The
 * loop posts to itself to cut a long job into slices: it looks at its sockets between them.
 */
#pragma once

#include <stdbool.h>

#include "daemon/base/list.h"
#include "proto/error.h"

struct event_base;

/* Embedded in its owner, and in at most one queue at a time. */
struct task {
    struct list link;
    void (*run)(struct task *task);  /* on a worker, if given to a pool */
    void (*done)(struct task *task); /* on the loop; may free the task */
};

struct inbox;

int inbox_new(struct event_base *loop, struct inbox **inbox, struct error *error);
void inbox_free(struct inbox *inbox);

void inbox_post(struct inbox *inbox, struct task *task);

/* Runs what is waiting, for when the loop has ended. Returns false if nothing was. */
bool inbox_drain(struct inbox *inbox);
