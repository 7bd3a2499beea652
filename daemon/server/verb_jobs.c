/* `verify` starts a job, `wait` follows one, and `cancel` ends some. */
#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/jobs/verify.h"
#include "daemon/common/alloc.h"
#include "daemon/server/command.h"
#include "daemon/server/describe.h"

static const double MAX_WAIT_SECONDS = 30;

void verb_verify(struct command *command)
{
    struct error error;
    struct job *job;

    if (verify_start(&command->cache->jobs, &command->selection, &job, &error) < 0)
        command_fail(command, &error);
    else
        command_reply(command, describe_job(job));
}

struct wait_command {
    struct job_waiter waiter;
    struct command *command;
};

static struct job *job_of(const struct command *command)
{
    json_int_t id = json_integer_value(json_object_get(command->request, "job"));
    struct job *job = job_find(&command->cache->jobs, (uint64_t)id);

    return job && job_is_managed_by(job, command->as) ? job : NULL;
}

static void reply_with_job(struct command *command)
{
    const struct job *job = job_of(command);
    struct error error;

    if (job) {
        command_reply(command, describe_job(job));
        return;
    }
    error_set(&error, -ESRCH, "you have no such job: it ended long ago, or the daemon restarted");
    command_fail(command, &error);
}

static void on_waited(struct task *task)
{
    struct wait_command *wait = container_of(task, struct wait_command, waiter.waiter.task);

    reply_with_job(wait->command);
    free(wait);
}

void verb_wait(struct command *command)
{
    double seconds = json_number_value(json_object_get(command->request, "seconds"));
    struct job *job = job_of(command);

    if (!job) {
        reply_with_job(command);
        return;
    }

    struct wait_command *wait = alloc_one(struct wait_command);
    wait->command = command;
    wait->waiter.waiter.task.done = on_waited;
    wait->waiter.deadline = clock_now() + MIN(seconds, MAX_WAIT_SECONDS);
    job_wait(job, &wait->waiter);
}

void verb_cancel(struct command *command)
{
    unsigned cancelled =
        jobs_cancel(&command->cache->jobs, &command->selection, &command->failures);

    command_report(command, json_build("{sI}", "cancelled", (json_int_t)cancelled));
}
