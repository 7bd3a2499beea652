/*
 * A job is what a user sees of a warm or a verify: a number, progress and failures. It is kept for
 * a while after the work ends, so that the user can still ask for the result.
 */
#pragma once

#include "daemon/base/waiter.h"
#include "daemon/cache/fill/scheduler.h"
#include "daemon/cache/freshness/sweep.h"
#include "daemon/cache/jobs/failures.h"
#include "daemon/cache/jobs/selection.h"

struct jobs {
    /* Borrowed, for all the work of this layer. The owner sets these before jobs_init(). */
    struct event_base *loop;
    struct catalog *catalog;
    struct sweeps *sweeps;
    struct fill_scheduler *scheduler;
    struct pins *pins;
    struct saved_state *state;

    struct list all;
    uint64_t last_id;
};

enum job_state {
    JOB_LISTING,
    JOB_WORKING,
    JOB_DONE,
    JOB_CANCELLED,
};

struct job {
    struct list link;
    struct jobs *jobs;
    uint64_t id;
    uid_t owner;
    uint64_t view_id; /* this and the next are those of the principal who began it */
    uint64_t confinement;
    char *name;
    enum job_state state;
    bool is_cancelled; /* it ends when its work in flight has ended */
    double started_at;
    double ended_at;
    struct list waiters;

    struct progress {
        uint64_t files;
        uint64_t bytes;
        uint64_t done_files;
        uint64_t done_bytes;
        uint64_t partial_bytes; /* of files that are still being fetched */
        uint64_t fetched_bytes;
        uint64_t unfit_files;
        uint64_t unfit_bytes;
    } progress, last_progress;
    double progressed_at;
    struct failures failures;
    char *refusal;

    /* Valid until the job ends. `tick` may be NULL. It is also called when the job is cancelled. */
    const struct selection *targets;
    void *work;
    void (*tick)(void *work);
};

/* `name` may be NULL. Fails if the user has too many running. */
int job_begin(struct jobs *jobs, const struct selection *targets, const char *name,
              struct job **job, struct error *error);
void job_end(struct job *job);
void job_cancel(struct job *job);

struct job *job_find(const struct jobs *jobs, uint64_t id);

static inline bool job_is_running(const struct job *job)
{
    return job->state < JOB_DONE;
}

/* Whether it is running, and has made no progress for a second. */
bool job_is_stalled(const struct job *job);

struct job_waiter {
    struct waiter waiter;
    double deadline;
};

/* Wakes the waiter when the job ends or the deadline passes. */
void job_wait(struct job *job, struct job_waiter *waiter);

void jobs_init(struct jobs *jobs);
void jobs_tick(struct jobs *jobs);
bool jobs_any_running(const struct jobs *jobs);

/* Cancels the selected jobs that the caller may manage, and returns their number. */
unsigned jobs_cancel(struct jobs *jobs, const struct selection *selection,
                     struct failures *failures);

/* Whether a principal may see the job, wait for it and cancel it. */
bool job_is_managed_by(const struct job *job, const struct principal *principal);
