/*
 * One call into the library, and its patience: how long it may wait for the daemon, when it says
 * that it is waiting, and who may interrupt it. The clock starts at the first wait, so a call that
 * never waits pays for none of this.
 */
#pragma once

#include <stdbool.h>

#include "client/include/featurecache.h"
#include "proto/error.h"

struct call {
    unsigned flags; /* FC_NO_WAIT and FC_NO_START count here */
    bool (*interrupted)(void *context);
    void *context;
    double timeout;      /* 0 takes FEATURECACHE_TIMEOUT */
    bool reached;        /* the daemon has answered this process before, so it may come back */
    const char *subject; /* the path that it is about, or NULL */

    double since; /* of the wait; 0 before it */
    double backoff;
    bool noticed;
    struct error error;
};

/* FEATURECACHE_TIMEOUT, or its default. It may be infinite. */
int call_read_timeout(double *seconds, struct error *error);

/* With the process's interrupt hook. */
void call_init(struct call *call, unsigned flags);

/* The daemon has delivered, so a later wait starts afresh. */
void call_progress(struct call *call);

/* Waits for poll() `events` on a socket. -EAGAIN: `seconds` have passed, but the call may go on. */
int call_poll(struct call *call, int fd, short events, double seconds);

/* Follows a failure, in call->error, that may pass. Returns 0 when it is time to try again. */
int call_pause(struct call *call);

/* Returns `status`, and if that is a failure tells the user of the public API why. */
int call_finish(const struct call *call, int status, struct fc_error *error);

int call_out_of_memory(struct call *call);
