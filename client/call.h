/*
 * The state of one call into the library: its timeout, its backoff between retries, its interrupt
 * hook, and its error. The timeout starts at the first wait, so a call that never waits does not
 * read the clock or the environment.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "client/include/featurecache.h"
#include "proto/error.h"

struct call {
    unsigned flags; /* of the public call; waiting uses FC_NO_WAIT and FC_NO_START */
    bool (*interrupted)(void *context);
    void *context;
    double timeout;      /* in seconds; 0 means FEATURECACHE_TIMEOUT */
    bool reached;        /* the daemon answered before, so the full timeout applies */
    const char *subject; /* the path to name in messages, or NULL */

    double since; /* when the wait began, or 0 */
    double backoff;
    bool noticed;
    struct error error;
};

/* FEATURECACHE_TIMEOUT, or its default. It may be infinite. */
int call_read_timeout(double *seconds, struct error *error);

/* Starts a call that uses the hook from fc_set_interrupt(). */
void call_init(struct call *call, unsigned flags);

/* Restarts the timeout and the backoff. Call it when the daemon has answered part of the work. */
void call_progress(struct call *call);

/*
 * Waits for poll() `events` on a socket. Returns -EAGAIN if `seconds` have passed but the call's
 * own timeout has not.
 */
int call_poll(struct call *call, int fd, short events, double seconds);

/*
 * Sleeps after a temporary failure, which call->error describes. Returns 0 if the caller should
 * retry, or an error after a timeout, an interrupt or with FC_NO_WAIT.
 */
int call_pause(struct call *call);

/* The versions of one file that one call has failed to read. None when zeroed. */
struct lost_versions {
    uint64_t size; /* of the last one */
    int64_t mtime_ns;
    uint32_t count;
};

/*
 * Call it before call_pause(), after -ESTALE from a version with this size and mtime. Returns
 * -EBUSY for the third version, so that a file that is being written is not fetched again for ever.
 * Only a write counts. The daemon also answers -ESTALE after an eviction, after a chmod, if the
 * server gives the file another id, and when it wants to be asked again later.
 */
int call_count_lost_version(struct call *call, struct lost_versions *lost, uint64_t size,
                            int64_t mtime_ns);

/*
 * Returns `status`. If that is a failure, it also fills `error` for the caller of the public API.
 */
int call_finish(const struct call *call, int status, struct fc_error *error);

int call_out_of_memory(struct call *call);
