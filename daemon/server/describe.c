#include "daemon/server/describe.h"

#include <stdlib.h>
#include <unistd.h>

#include "daemon/cache/catalog/client.h"
#include "daemon/cache/catalog/visible_datasets.h"
#include "daemon/common/alloc.h"
#include "daemon/disk/disk.h"

static json_t *describe_memory(const struct cache *cache)
{
    const struct catalog *catalog = &cache->catalog;
    json_t *memory = json_build("{}");

    json_put_count(memory, "capacity", catalog->settings->capacity);
    json_put_count(memory, "used", cache->arena.used);
    json_put_count(memory, "pinned", (uint64_t)catalog->totals.pinned_bytes);
    json_put_count(memory, "held", cache->arena.held);
    json_put_count(memory, "dead", catalog->dead_bytes);
    json_put_count(memory, "reserve", catalog->settings->reserve);
    json_put_count(memory, "available", cache->room.available);
    return memory;
}

static json_t *describe_disk(const struct disk *disk)
{
    if (!disk)
        return json_null();

    struct disk_report report = disk_report(disk);
    json_t *description = json_build("{so}", "fault", json_text(report.fault));
    json_put_count(description, "capacity", report.capacity);
    json_put_count(description, "used", report.used);
    json_put_count(description, "files", report.files);
    json_put_count(description, "read_bytes", report.read_bytes);
    json_put_count(description, "damaged", report.damaged);
    return description;
}

/* The caller clears the list. */
static struct string_list prefixes_of(const struct source_report *source, struct mount_view *view)
{
    struct string_list prefixes = {0};

    mount_view_add_client_paths(view, source->prefix, &prefixes);
    if (mount_view_confinement(view))
        mount_view_add_mounted_parts(view, source->prefix, &prefixes);
    return prefixes;
}

json_t *describe_sources(const struct sources *sources, struct mount_view *view)
{
    json_t *list = json_build("[]");
    struct source_report report;

    for (size_t i = 0; sources_report(sources, i, &report); i++) {
        struct string_list prefixes = prefixes_of(&report, view);

        for (size_t at = 0; at < prefixes.count; at++) {
            json_t *source =
                json_build("{so ss sb so}", "prefix", json_text(prefixes.items[at]), "method",
                           report.method, "up", report.up, "note", json_text(report.note));

            json_put_count(source, "bytes", report.bytes);
            json_put_count(source, "errors", report.errors);
            json_push(list, source);
        }
        string_list_clear(&prefixes);
    }
    return list;
}

static uint64_t count_source_bytes(const struct sources *sources)
{
    struct source_report report;
    uint64_t bytes = 0;

    for (size_t i = 0; sources_report(sources, i, &report); i++)
        bytes += report.bytes;
    return bytes;
}

json_t *describe_daemon(struct cache *cache)
{
    struct catalog *catalog = &cache->catalog;
    json_t *status =
        json_build("{ss si sI sf so}", "version", FEATURECACHE_VERSION, "pid", getpid(), "uid",
                   (json_int_t)geteuid(), "uptime_seconds", clock_now() - catalog->started_at,
                   "memory", describe_memory(cache));

    clients_scan(catalog, 0);
    json_put(status, "huge_pages", json_text(huge_pages_name(cache->arena.huge_pages)));
    json_put(status, "arena_dir", json_boolean(cache->arena.directory));
    json_put_count(status, "files", (uint64_t)catalog->totals.resident_files);
    json_put_count(status, "clients", clients_count_sessions(catalog));
    json_put_count(status, "hits", catalog->counters.hits);
    json_put_count(status, "misses", catalog->counters.misses);
    json_put_count(status, "evictions", catalog->counters.evictions);
    json_put_count(status, "changes", catalog->counters.changes);
    json_put(status, "revalidate_seconds", json_real(catalog->settings->revalidate));
    json_put_count(status, "check_rate", catalog->settings->check_rate);
    json_put(status, "revalidate_late", json_boolean(sweeps_are_late(&cache->sweeps)));
    json_put(status, "sweep_age_seconds", json_real(sweeps_age(&cache->sweeps)));
    json_put_count(status, "source_bytes", count_source_bytes(catalog->sources));
    json_put(status, "sources", describe_sources(catalog->sources, NULL));
    json_put(status, "disk", describe_disk(catalog->disk));
    return status;
}

json_t *describe_dataset(const struct dataset *dataset, const struct principal *as)
{
    const struct file_totals *totals = &dataset->totals;
    struct string_list paths = visible_dataset_roots(dataset, as);
    char *name = visible_dataset_name(dataset, as);
    json_t *roots = json_build("[]");

    for (size_t i = 0; i < paths.count; i++)
        json_push(roots, json_text(paths.items[i]));
    string_list_clear(&paths);

    json_t *description = json_build(
        "{so so sI sb sb sb sf}", "name", json_text(name), "roots", roots, "uid",
        (json_int_t)dataset->owner, "pinned", totals->pinned_files > 0, "warmed", dataset->warmed,
        "partial", dataset->is_partial, "idle_seconds", dataset_idle_seconds(dataset));
    free(name);
    json_put(description, "results", json_boolean(dataset->tag));
    json_put_count(description, "id", dataset->id);
    json_put_count(description, "files", (uint64_t)totals->files);
    json_put_count(description, "bytes", (uint64_t)totals->bytes);
    json_put_count(description, "resident_files", (uint64_t)totals->resident_files);
    json_put_count(description, "resident_bytes", (uint64_t)totals->resident_bytes);
    json_put_count(description, "pinned_bytes", (uint64_t)totals->pinned_bytes);
    return description;
}

void describe_failures(const struct failures *failures, json_t *reply)
{
    json_t *listed = json_build("[]");

    for (size_t i = 0; i < failures->listed_count; i++) {
        const struct failure *failure = &failures->listed[i];

        json_push(listed, json_build("{so si so}", "path", json_text(failure->path), "errno",
                                     -failure->status, "error", json_text(failure->reason)));
    }
    json_put_count(reply, "failed", failures->count);
    json_put(reply, "failures", listed);
}

/* The first source that is down, as a sentence; or null. */
static json_t *describe_outage(const struct sources *sources, struct mount_view *view)
{
    struct source_report source;

    for (size_t i = 0; sources_report(sources, i, &source); i++) {
        struct string_list prefixes =
            source.up ? (struct string_list){0} : prefixes_of(&source, view);

        if (!prefixes.count)
            continue;

        char *text = alloc_printf("%s is not answering%s%s", prefixes.items[0],
                                  source.note ? ": " : "", source.note ? source.note : "");
        json_t *outage = json_text(text);
        string_list_clear(&prefixes);
        free(text);
        return outage;
    }
    return json_null();
}

json_t *describe_job(const struct job *job)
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
    json_put(reply, "waiting",
             job_is_stalled(job)
                 ? describe_outage(job->jobs->catalog->sources, job->targets->as->identity.view)
                 : json_null());
    json_put(reply, "refusal", json_text(job->refusal));

    /* A running job is polled often, so until it ends its failures are only counted. */
    struct failures counted = {.count = job->failures.count};
    describe_failures(is_running && !job->is_cancelled ? &counted : &job->failures, reply);
    return reply;
}
