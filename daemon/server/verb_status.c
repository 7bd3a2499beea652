/* The node at a glance. Another user's dataset is shown only if the caller may read its roots. */
#include <stdlib.h>

#include "daemon/common/alloc.h"
#include "daemon/server/command.h"
#include "daemon/server/status.h"

struct survey {
    struct command *command;
    json_t *status;
    json_t *foreign; /* datasets that wait for the source's word; they own the strings in `roots` */
    const char **roots;
    struct source_resolve resolve;
};

static json_t *describe_dataset(const struct dataset *dataset)
{
    const struct file_totals *totals = &dataset->totals;
    json_t *roots = json_build("[]");

    for (size_t i = 0; i < dataset->root_count; i++)
        json_push(roots, json_text(dataset->roots[i]));

    json_t *description = json_build(
        "{so so sI sb sb sb sf}", "name", json_text(dataset->name), "roots", roots, "uid",
        (json_int_t)dataset->owner, "pinned", totals->pinned_files > 0, "warmed", dataset->warmed,
        "partial", dataset->is_partial, "idle_seconds", dataset_idle_seconds(dataset));
    json_put_count(description, "id", dataset->id);
    json_put_count(description, "files", (uint64_t)totals->files);
    json_put_count(description, "bytes", (uint64_t)totals->bytes);
    json_put_count(description, "resident_files", (uint64_t)totals->resident_files);
    json_put_count(description, "resident_bytes", (uint64_t)totals->resident_bytes);
    json_put_count(description, "pinned_bytes", (uint64_t)totals->pinned_bytes);
    return description;
}

static void on_resolved(struct source_resolve *resolve)
{
    struct survey *survey = container_of(resolve, struct survey, resolve);
    struct source_entry *entry = resolve->entries;

    for (size_t i = 0; i < json_array_size(survey->foreign); i++) {
        json_t *dataset = json_array_get(survey->foreign, i);
        bool is_visible = true;

        for (size_t left = json_array_size(json_object_get(dataset, "roots")); left; left--) {
            principal_check_mounts(survey->command->as, resolve->paths[entry - resolve->entries],
                                   entry);
            is_visible &= entry++->status == 0;
        }
        if (is_visible)
            json_push(json_object_get(survey->status, "datasets"), json_incref(dataset));
    }
    source_entries_free(resolve->entries, resolve->count);
    command_reply(survey->command, survey->status);
    json_decref(survey->foreign);
    free(survey->roots);
    free(survey);
}

static void add_foreign(struct survey *survey, json_t *dataset)
{
    const json_t *roots = json_object_get(dataset, "roots");

    json_push(survey->foreign, dataset);
    for (size_t i = 0; i < json_array_size(roots); i++) {
        survey->roots = alloc_grow(survey->roots, survey->resolve.count, sizeof(char *));
        survey->roots[survey->resolve.count++] = json_string_value(json_array_get(roots, i));
    }
}

void verb_status(struct command *command)
{
    struct survey *survey = alloc_one(struct survey);
    json_t *datasets = json_build("[]");
    json_t *jobs = json_build("[]");

    survey->command = command;
    survey->status = status_describe(command->cache);
    survey->foreign = json_build("[]");
    json_put(survey->status, "datasets", datasets);
    json_put(survey->status, "jobs", jobs);
    list_for_each (job, &command->cache->jobs, struct job, link)
        if (job_is_running(job) && !job->is_cancelled &&
            principal_may_manage(command->as, job->owner))
            json_push(jobs, job_describe(job));
    list_for_each (dataset, &command->cache->datasets, struct dataset, link) {
        if (!dataset->totals.files)
            continue;
        if (principal_may_manage(command->as, dataset->owner))
            json_push(datasets, describe_dataset(dataset));
        else
            add_foreign(survey, describe_dataset(dataset));
    }

    survey->resolve.as = &command->as->identity;
    survey->resolve.paths = survey->roots;
    survey->resolve.timeout = TIMEOUT_SHORT;
    survey->resolve.done = on_resolved;
    if (survey->resolve.count)
        sources_resolve(command->cache->sources, &survey->resolve);
    else
        on_resolved(&survey->resolve);
}
