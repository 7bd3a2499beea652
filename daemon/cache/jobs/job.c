#include "daemon/cache/jobs/job.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"

enum { MAX_RUNNING_PER_USER = 1024 };

static const double REMEMBER_SECONDS = 60;
static const double STALL_SECONDS = 1;

void jobs_init(struct jobs *jobs)
{
    list_init(&jobs->all);
    /* Start from the time, so that no job has the number of one from before a restart. */
    jobs->last_id = (uint64_t)clock_wall_ns() / 1000000;
}

int job_begin(struct jobs *jobs, const struct selection *targets, const char *name,
              struct job **job, struct error *error)
{

    uid_t owner = targets->as->identity.uid;
    unsigned running = 0;

    list_for_each (other, &jobs->all, struct job, link)
        running += other->owner == owner && job_is_running(other);
    if (running >= MAX_RUNNING_PER_USER)
        return error_set(error, -EBUSY, "you have %u jobs running, which is the limit", running);

    struct job *new = alloc_one(struct job);
    new->jobs = jobs;
    new->id = ++jobs->last_id;
    new->owner = owner;
    new->view_id = targets->as->view_id;
    new->confinement = principal_confinement(targets->as);
    new->name = alloc_string(name ? name : target_label(targets->targets));
    new->targets = targets;
    new->started_at = new->progressed_at = clock_now();
    list_init(&new->waiters);
    list_append(&jobs->all, &new->link);
    *job = new;
    return 0;
}

void job_end(struct job *job)
{
    job->state = job->is_cancelled ? JOB_CANCELLED : JOB_DONE;
    job->ended_at = clock_now();
    job->targets = NULL;
    waiters_wake(job->jobs->catalog->inbox, &job->waiters, 0);
}

void job_cancel(struct job *job)
{
    if (!job_is_running(job))
        return;
    job->is_cancelled = true;
    if (job->tick)
        job->tick(job->work);
}

struct job *job_find(const struct jobs *jobs, uint64_t id)
{
    list_for_each (job, &jobs->all, struct job, link)
        if (job->id == id)
            return job;
    return NULL;
}

bool job_is_stalled(const struct job *job)
{
    return job_is_running(job) && clock_now() - job->progressed_at >= STALL_SECONDS;
}

void job_wait(struct job *job, struct job_waiter *waiter)
{
    if (job_is_running(job) && waiter->deadline > clock_now())
        list_append(&job->waiters, &waiter->waiter.task.link);
    else
        waiter_wake(job->jobs->catalog->inbox, &waiter->waiter, 0);
}

static void tick(struct job *job, double now)
{
    if (job->tick)
        job->tick(job->work);
    if (memcmp(&job->progress, &job->last_progress, sizeof job->progress) != 0)
        job->progressed_at = now;
    job->last_progress = job->progress;
    list_for_each (waiter, &job->waiters, struct job_waiter, waiter.task.link) {
        if (waiter->deadline <= now) {
            list_remove(&waiter->waiter.task.link);
            waiter_wake(job->jobs->catalog->inbox, &waiter->waiter, 0);
        }
    }
}

void jobs_tick(struct jobs *jobs)
{
    double now = clock_now();

    list_for_each (job, &jobs->all, struct job, link) {
        job->is_cancelled |= jobs->catalog->stopping && job_is_running(job);
        if (job_is_running(job)) {
            tick(job, now);
        } else if (jobs->catalog->stopping || now - job->ended_at > REMEMBER_SECONDS) {
            list_remove(&job->link);
            failures_clear(&job->failures);
            free(job->refusal);
            free(job->name);
            free(job);
        }
    }
}

bool jobs_any_running(const struct jobs *jobs)
{
    list_for_each (job, &jobs->all, struct job, link)
        if (job_is_running(job))
            return true;
    return false;
}

/* A mount that is made while the job runs changes the confinement of its own principal. */
static bool is_in_same_mounts(const struct job *job, const struct principal *principal)
{
    return principal->view_id == job->view_id ||
           principal_shares_mounts(principal, job->confinement);
}

bool job_is_managed_by(const struct job *job, const struct principal *principal)
{
    return principal_may_manage(principal, job->owner) && is_in_same_mounts(job, principal);
}

/* A target selects a job by the job's name, or by covering one of the job's own targets. */
static struct target *match_job(const struct selection *selection, const struct job *job)
{
    struct target *target = NULL;

    for (size_t i = 0; i < selection->count; i++)
        if (strcmp(selection->targets[i].typed, job->name) == 0 &&
            is_in_same_mounts(job, selection->as))
            return &selection->targets[i];
    for (size_t i = 0; i < job->targets->count && !target; i++)
        target =
            selection_match_path_of(selection, job->targets->as, job->targets->targets[i].path);
    return target;
}

unsigned jobs_cancel(struct jobs *jobs, const struct selection *selection,
                     struct failures *failures)
{
    unsigned cancelled = 0;

    list_for_each (job, &jobs->all, struct job, link) {
        struct target *target = job_is_running(job) ? match_job(selection, job) : NULL;

        if (target && job_is_managed_by(job, selection->as)) {
            target->matched++;
            cancelled += !job->is_cancelled;
            job_cancel(job);
        } else if (target && target->status == 0) {
            failures_add(failures, target_label(target), -EPERM, "another user is warming it");
        }
    }
    return cancelled;
}
