/* A job is the public face of a warm or a verify: its progress, kept for a while after it ends. */
#pragma once

#include "daemon/base/waiter.h"
#include "daemon/cache/jobs/failures.h"
#include "daemon/cache/jobs/selection.h"

enum job_state {
    JOB_LISTING,
    JOB_WORKING,
    JOB_DONE,
    JOB_CANCELLED,
};

struct job {
    struct list link;
    struct cache *cache;
    uint64_t id;
    uid_t owner;
    char *name;
    enum job_state state;
    bool is_cancelled; /* and will end once what is in flight is back */
    double started_at;
    double ended_at;
    struct list waiters;

    struct progress {
        uint64_t files;
        uint64_t bytes;
        uint64_t done_files;
        uint64_t done_bytes;
        uint64_t partial_bytes; /* of files on their way */
        uint64_t fetched_bytes;
        uint64_t unfit_files;
        uint64_t unfit_bytes;
    } progress, last_progress;
    double progressed_at;
    struct failures failures;
    char *refusal;

    /* Until it ends. `tick`, if there is one, is also called when the job is cancelled. */
    const struct selection *targets;
    void *work;
    void (*tick)(void *work);
};

/* `name` may be NULL. Fails if the user has too many running. */
int job_begin(const struct selection *targets, const char *name, struct job **job,
              struct error *error);
void job_end(struct job *job);
void job_cancel(struct job *job);

struct job *job_find(const struct cache *cache, uint64_t id);

static inline bool job_is_running(const struct job *job)
{
    return job->state < JOB_DONE;
}

json_t *job_describe(const struct job *job);

struct job_waiter {
    struct waiter waiter;
    double deadline;
};

/* Wakes the waiter when the job ends or the deadline passes. */
void job_wait(struct job *job, struct job_waiter *waiter);

void jobs_tick(struct cache *cache);
