#include "daemon/cache/jobs/job.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"
#include "daemon/common/json.h"

enum { MAX_RUNNING_PER_USER = 1024 };

static const double REMEMBER_SECONDS = 60;
static const double STALL_SECONDS = 1;

int job_begin(const struct selection *targets, const char *name, struct job **job,
              struct error *error)
{
    struct cache *cache = targets->as->cache;
    uid_t owner = targets->as->identity.uid;
    unsigned running = 0;

    list_for_each (other, &cache->jobs, struct job, link)
        running += other->owner == owner && job_is_running(other);
    if (running >= MAX_RUNNING_PER_USER)
        return error_set(error, -EBUSY, "you have %u jobs running, which is the limit", running);

    struct job *new = alloc_one(struct job);
    new->cache = cache;
    new->id = ++cache->last_job_id;
    new->owner = owner;
    new->name = alloc_string(name ? name : target_label(targets->targets));
    new->targets = targets;
    new->started_at = new->progressed_at = clock_now();
    list_init(&new->waiters);
    list_append(&cache->jobs, &new->link);
    *job = new;
    return 0;
}

void job_end(struct job *job)
{
    job->state = job->is_cancelled ? JOB_CANCELLED : JOB_DONE;
    job->ended_at = clock_now();
    job->targets = NULL;
    waiters_wake(job->cache->inbox, &job->waiters, 0);
}

void job_cancel(struct job *job)
{
    if (!job_is_running(job))
        return;
    job->is_cancelled = true;
    if (job->tick)
        job->tick(job->work);
}

struct job *job_find(const struct cache *cache, uint64_t id)
{
    list_for_each (job, &cache->jobs, struct job, link)
        if (job->id == id)
            return job;
    return NULL;
}

static json_t *describe_stall(const struct job *job)
{
    struct source_report source;

    if (!job_is_running(job) || clock_now() - job->progressed_at < STALL_SECONDS)
        return json_null();
    for (size_t i = 0; sources_report(job->cache->sources, i, &source); i++) {
        if (source.up)
            continue;

        char *text = alloc_printf("%s is not answering%s%s", source.prefix, source.note ? ": " : "",
                                  source.note ? source.note : "");
        json_t *stall = json_text(text);
        free(text);
        return stall;
    }
    return json_null();
}

json_t *job_describe(const struct job *job)
{
    static const char *const states[] = {"listing", "working", "done", "cancelled"};
    const struct progress *progress = &job->progress;
    bool is_running = job_is_running(job);
    json_t *reply =
        json_build("{sI so ss sf}", "job", (json_int_t)job->id, "name", json_text(job->name),
                   "state", states[job->is_cancelled ? JOB_CANCELLED : job->state], "seconds",
                   (is_running ? clock_now() : job->ended_at) - job->started_at);

    json_put_count(reply, "files", progress->files);
    json_put_count(reply, "bytes", progress->bytes);
    json_put_count(reply, "done_files", progress->done_files);
    json_put_count(reply, "done_bytes", progress->done_bytes + progress->partial_bytes);
    json_put_count(reply, "fetched_bytes", progress->fetched_bytes);
    json_put_count(reply, "unfit_files", progress->unfit_files);
    json_put_count(reply, "unfit_bytes", progress->unfit_bytes);
    json_put(reply, "waiting", describe_stall(job));
    json_put(reply, "refusal", json_text(job->refusal));
    failures_report(&job->failures, reply);
    if (is_running && !job->is_cancelled)
        json_put(reply, "failures", json_array());
    return reply;
}

void job_wait(struct job *job, struct job_waiter *waiter)
{
    if (job_is_running(job) && waiter->deadline > clock_now())
        list_append(&job->waiters, &waiter->waiter.task.link);
    else
        waiter_wake(job->cache->inbox, &waiter->waiter, 0);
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
            waiter_wake(job->cache->inbox, &waiter->waiter, 0);
        }
    }
}

void jobs_tick(struct cache *cache)
{
    double now = clock_now();

    list_for_each (job, &cache->jobs, struct job, link) {
        job->is_cancelled |= cache->stopping && job_is_running(job);
        if (job_is_running(job)) {
            tick(job, now);
        } else if (cache->stopping || now - job->ended_at > REMEMBER_SECONDS) {
            list_remove(&job->link);
            failures_clear(&job->failures);
            free(job->refusal);
            free(job->name);
            free(job);
        }
    }
}
