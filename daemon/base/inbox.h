/*
 * The queue through which work reaches an event loop. Any thread posts a task, and the loop calls
 * the task's `done`. The loop also posts tasks to itself, to split a long job into slices. It polls
 * its sockets between the slices.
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

/* Runs the waiting tasks, after the loop has ended. Returns false if there were none. */
bool inbox_drain(struct inbox *inbox);
