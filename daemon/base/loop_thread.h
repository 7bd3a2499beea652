/* A thread with an event loop and an inbox of its own. */
#pragma once

#include <pthread.h>

#include "daemon/base/inbox.h"

struct runner {
    struct event_base *loop;
    struct inbox *inbox;

    pthread_t thread;
    bool running;
    struct task end;
};

/* Until runner_start(), and again after runner_end(), the loop belongs to the caller's thread. */
int runner_init(struct runner *runner, struct error *error);
int runner_start(struct runner *runner, const char *name, struct error *error);

/* Runs what has been posted so far, then ends the thread. */
void runner_end(struct runner *runner);
void runner_clear(struct runner *runner);
