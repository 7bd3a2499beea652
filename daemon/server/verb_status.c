/* `status`: the daemon's figures, with the datasets and the jobs that the caller may see. */
#include <stdlib.h>

#include "daemon/cache/catalog/visible_datasets.h"
#include "daemon/common/alloc.h"
#include "daemon/server/command.h"
#include "daemon/server/describe.h"

struct status_command {
    struct command *command;
    struct visible_datasets visible;
};

static json_t *describe_datasets(const struct visible_datasets *visible)
{
    json_t *datasets = json_build("[]");

    for (size_t i = 0; i < visible->count; i++)
        json_push(datasets, describe_dataset(visible->datasets[i], visible->as));
    return datasets;
}

static json_t *describe_running_jobs(const struct command *command)
{
    json_t *jobs = json_build("[]");

    list_for_each (job, &command->cache->jobs.all, struct job, link)
        if (job_is_running(job) && !job->is_cancelled && job_is_managed_by(job, command->as))
            json_push(jobs, describe_job(job));
    return jobs;
}

static void reply(struct visible_datasets *visible)
{
    struct status_command *status = container_of(visible, struct status_command, visible);
    json_t *result = describe_daemon(status->command->cache);

    json_put(result, "sources",
             describe_sources(visible->as->catalog->sources, visible->as->identity.view));
    json_put(result, "datasets", describe_datasets(visible));
    json_put(result, "jobs", describe_running_jobs(status->command));
    visible_datasets_clear(visible);
    command_reply(status->command, result);
    free(status);
}

void verb_status(struct command *command)
{
    struct status_command *status = alloc_one(struct status_command);

    status->command = command;
    status->visible = (struct visible_datasets){.as = command->as, .done = reply};
    visible_datasets_find(&status->visible);
}
