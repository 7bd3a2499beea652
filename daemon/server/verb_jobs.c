/* The verbs that start, follow and undo a warm. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/jobs/warm.h"
#include "daemon/common/alloc.h"
#include "daemon/server/command.h"

static const double MAX_WAIT_SECONDS = 30;

void verb_warm(struct command *command)
{
    struct error error;
    struct job *job;

    if (warm_start(command->as, command->request, command->peer->client, &job, &error) < 0)
        command_fail(command, &error);
    else
        command_reply(command, job_describe(job));
}

struct wait {
    struct job_waiter waiter;
    struct command *command;
};

static struct job *job_of(const struct command *command)
{
    json_int_t id = json_integer_value(json_object_get(command->request, "job"));
    struct job *job = job_find(command->cache, (uint64_t)id);

    return job && principal_may_manage(command->as, job->owner) ? job : NULL;
}

static void describe(struct command *command)
{
    const struct job *job = job_of(command);
    struct error error;

    if (job) {
        command_reply(command, job_describe(job));
        return;
    }
    error_set(&error, -ESRCH, "you have no such job: it ended long ago, or the daemon restarted");
    command_fail(command, &error);
}

static void on_waited(struct task *task)
{
    struct wait *wait = container_of(task, struct wait, waiter.waiter.task);

    describe(wait->command);
    free(wait);
}

void verb_wait(struct command *command)
{
    double seconds = json_number_value(json_object_get(command->request, "seconds"));
    struct job *job = job_of(command);

    if (!job) {
        describe(command);
        return;
    }

    struct wait *wait = alloc_one(struct wait);
    wait->command = command;
    wait->waiter.waiter.task.done = on_waited;
    wait->waiter.deadline = clock_now() + MIN(seconds, MAX_WAIT_SECONDS);
    job_wait(job, &wait->waiter);
}

static struct target *match_job(const struct selection *selection, const struct job *job)
{
    struct target *target = NULL;

    for (size_t i = 0; i < selection->count; i++)
        if (strcmp(selection->targets[i].typed, job->name) == 0)
            return &selection->targets[i];
    for (size_t i = 0; i < job->targets->count && !target; i++)
        target = selection_match_path(selection, job->targets->targets[i].path);
    return target;
}

void verb_cancel(struct command *command)
{
    int cancelled = 0;

    list_for_each (job, &command->cache->jobs, struct job, link) {
        struct target *target = job_is_running(job) ? match_job(&command->selection, job) : NULL;

        if (target && principal_may_manage(command->as, job->owner)) {
            target->matched++;
            cancelled += !job->is_cancelled;
            job_cancel(job);
        } else if (target && target->status == 0) {
            failures_add(&command->failures, target_label(target), -EPERM,
                         "another user is warming it");
        }
    }
    command_report(command, json_build("{si}", "cancelled", cancelled));
}

void verb_unpin(struct command *command)
{
    uint64_t unpinned = 0;

    pins_release(&command->selection);
    for (size_t i = 0; i < command->selection.count; i++) {
        const struct target *target = &command->selection.targets[i];

        unpinned += target->matched;
        if (target->status == 0 && !target->matched)
            command_refuse_files(command, target, target->foreign, -EPERM,
                                 "pinned by another user");
    }
    command_report(command, json_build("{sI}", "unpinned", (json_int_t)unpinned));
}
