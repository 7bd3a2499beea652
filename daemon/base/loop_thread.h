/* A thread with an event loop and an inbox of its own. */
#pragma once

#include <pthread.h>

#include "daemon/base/inbox.h"

struct loop_thread {
    struct event_base *loop;
    struct inbox *inbox;

    pthread_t id;
    bool running;
    struct task end;
};

/*
 * Before loop_thread_start() and after loop_thread_stop(), only the caller's thread may use the
 * event loop.
 */
int loop_thread_init(struct loop_thread *thread, struct error *error);
int loop_thread_start(struct loop_thread *thread, const char *name, struct error *error);

/* Runs what has been posted so far, then ends the thread. */
void loop_thread_stop(struct loop_thread *thread);
void loop_thread_clear(struct loop_thread *thread);
