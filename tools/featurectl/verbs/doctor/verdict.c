#include "tools/featurectl/verbs/doctor/verdict.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "daemon/common/settings.h"
#include "proto/clock.h"
#include "proto/units.h"
#include "tools/featurectl/base/field.h"
#include "tools/featurectl/base/output.h"
#include "tools/featurectl/remote/job.h"
#include "tools/featurectl/remote/remote.h"
#include "tools/featurectl/verbs/doctor/temporary_daemon.h"

enum {
    REPLY_SECONDS = 5,
    STALL_SECONDS = 10, /* how long a dry run may find no file */
    RECORD_BYTES = 512  /* about what the cache keeps beside each file: its path and table */
};

struct budget {
    bool has_daemon;
    uint64_t capacity;
    uint64_t spare;     /* the RAM that the cache uses now, plus what the host could give it */
    uint64_t room;      /* the smaller of those two, minus what is pinned */
    uint64_t dead;      /* counts as room, because the daemon frees it when it needs to */
    uint64_t disk_tier; /* its capacity, or 0 */

    uint64_t files;
    uint64_t bytes;
    uint64_t fitting;
};

static uint64_t subtract_to_zero(uint64_t from, uint64_t amount)
{
    return from > amount ? from - amount : 0;
}

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static int read_own_settings(struct budget *budget, uint64_t available)
{
    char *arguments[] = {"featurecached", "--user", NULL};
    struct settings settings;
    struct error error;

    if (settings_load(2, arguments, &settings, &error))
        return output_fail(EXIT_FAILED, "your own daemon would not start: %s", error.text);
    budget->capacity = settings.capacity;
    budget->spare = subtract_to_zero(available, settings.reserve);
    budget->room = smaller(budget->capacity, budget->spare);
    settings_clear(&settings);
    return EXIT_DONE;
}

static int find_room(json_t *survey, struct budget *budget)
{
    uint64_t available = field_count(json_object_get(survey, "memory"), "available");
    json_auto_t *request = remote_new_request("status");
    json_auto_t *status = NULL;
    struct error error;
    int result = remote_ask(request, &status, &error);

    json_object_set(survey, "daemon", result ? json_null() : status);
    if (result == -EHOSTDOWN)
        return read_own_settings(budget, available);
    if (result)
        return output_fail(EXIT_FAILED, "%s", error.text);

    const json_t *memory = json_object_get(status, "memory");
    const json_t *disk = json_object_get(status, "disk");

    budget->has_daemon = true;
    budget->capacity = field_count(memory, "capacity");
    budget->spare = subtract_to_zero(field_count(memory, "available") + field_count(memory, "used"),
                                     field_count(memory, "reserve"));
    budget->room =
        subtract_to_zero(smaller(budget->capacity, budget->spare), field_count(memory, "pinned"));
    budget->dead = field_count(memory, "dead");
    budget->disk_tier = *field_text(disk, "fault") ? 0 : field_count(disk, "capacity");
    return EXIT_DONE;
}

static int report_stall(const struct string_list *paths, const char *cause)
{
    return output_fail(EXIT_FAILED, "%s%s: its source has not answered for %d s%s%s",
                       paths->items[0], paths->count > 1 ? " or another of the paths" : "",
                       STALL_SECONDS, *cause ? ": " : "", cause);
}

/* A dry run also covers paths that only the daemon can reach, and what is cached already. */
static int measure_by_dry_run(const struct string_list *paths, struct budget *budget)
{
    json_auto_t *request = json_pack("{ss sb}", "verb", "warm", "dry_run", true);
    json_auto_t *job = NULL;
    double last_progress = clock_now();

    if (remote_add_strings(request, "targets", paths) || remote_request(request, &job))
        return EXIT_FAILED;
    while (!job_has_ended(job)) {
        uint64_t files = field_count(job, "files");

        if (job_wait(&job, 1))
            return EXIT_FAILED;
        if (field_count(job, "files") != files)
            last_progress = clock_now();
        else if (clock_now() - last_progress > STALL_SECONDS)
            return report_stall(paths, field_text(job, "waiting"));
    }
    budget->files = field_count(job, "files");
    budget->bytes = field_count(job, "bytes");
    budget->fitting = subtract_to_zero(budget->bytes, field_count(job, "unfit_bytes"));
    return output_failures(job);
}

static int measure(const struct string_list *paths, struct budget *budget)
{
    pid_t daemon;

    if (budget->has_daemon)
        return measure_by_dry_run(paths, budget);

    int status = temporary_daemon_start(&daemon);
    if (!status)
        status = measure_by_dry_run(paths, budget);
    temporary_daemon_stop(daemon);
    /* The temporary daemon does not have the user's settings, so only its counts are used. */
    budget->fitting = smaller(budget->bytes, budget->room);
    return status;
}

PRINTF_LIKE(2) static void advise(json_t *verdict, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    json_array_append_new(json_object_get(verdict, "advice"), json_vsprintf(format, arguments));
    va_end(arguments);
}

static void conclude(json_t *verdict, const char *outcome, json_t *text)
{
    json_object_update_new(verdict, json_pack("{ss so}", "outcome", outcome, "text", text));
}

static void explain_fit(json_t *verdict, const struct budget *budget, uint64_t ranks)
{
    conclude(verdict, "fits",
             json_sprintf("It fits: %s, in a cache of %s.", units_size(budget->bytes).text,
                          units_size(budget->capacity).text));
    if (ranks > 1)
        advise(verdict,
               "The %s share one copy, where a copy each would take %s. That leaves each about %s "
               "of RAM.",
               layout_count(ranks, "rank").text, units_size(ranks * budget->bytes).text,
               units_size(subtract_to_zero(budget->spare, budget->bytes) / ranks).text);
    advise(verdict, "Next, 'featurectl warm' these paths, or 'featurectl pin' them to keep them.");
}

/* The disk with the most free space, if `bytes` fit on it with 10% of the disk left free. */
static const json_t *disk_for(const json_t *disks, uint64_t bytes)
{
    const json_t *best = NULL;
    const json_t *disk;
    size_t i;

    json_array_foreach (disks, i, disk)
        if (subtract_to_zero(field_count(disk, "free"), field_count(disk, "total") / 10) >= bytes &&
            field_count(disk, "free") > field_count(best, "free"))
            best = disk;
    return best;
}

static void explain_no_fit(json_t *verdict, const struct budget *budget, const json_t *disks)
{
    /* Add 5% for the unused ends of segments. */
    uint64_t footprint = budget->bytes + budget->bytes / 20 + budget->files * RECORD_BYTES;
    uint64_t needed = footprint + subtract_to_zero(budget->capacity, budget->room);
    bool ram_would_do = budget->capacity < needed && needed <= budget->spare;
    bool has_tier = budget->disk_tier >= budget->bytes;
    const json_t *disk = disk_for(disks, budget->bytes);
    bool use_disk = has_tier || (disk && !ram_would_do);
    uint64_t nodes = budget->fitting ? footprint / budget->fitting + 1 : 0;

    conclude(verdict, use_disk ? "disk" : "partly",
             json_sprintf("Only %d%% fits in RAM: %s of %s. %s",
                          layout_percent(budget->fitting, budget->bytes),
                          units_size(budget->fitting).text, units_size(budget->bytes).text,
                          use_disk ? "Use the disk tier."
                                   : "The rest is read from the source in every epoch."));
    if (ram_would_do)
        advise(verdict,
               "The host has the RAM for all of it: give the daemon --capacity %lluM, or set "
               "FEATURECACHE_CAPACITY before your own starts.",
               (unsigned long long)(needed >> 20) + 1);
    if (has_tier)
        advise(verdict, "The disk tier has room: 'featurectl warm --to disk' these paths.");
    else if (disk)
        advise(verdict,
               "%s has %s free: give the daemon --disk with a directory there, then 'featurectl "
               "warm --to disk' these paths.",
               field_text(disk, "path"), units_size(field_count(disk, "free")).text);
    if (nodes > 1)
        advise(
            verdict,
            "Over %s it would fit with 'featurectl warm --shard I/N' and Loader(shard=\"node\").",
            layout_count(nodes, "such node").text);
}

int verdict_reach(json_t *survey, const struct string_list *paths)
{
    json_t *verdict = json_pack("{s[]}", "advice");
    struct budget budget = {0};

    remote_set_timeout(REPLY_SECONDS);
    int status = find_room(survey, &budget);
    if (!status && paths->count)
        status = measure(paths, &budget);

    if (status)
        conclude(verdict, "unknown", json_string("None, until the error above is put right."));
    else if (!paths->count)
        conclude(verdict, "room",
                 json_sprintf("Up to %s fits. Name your data's paths for a verdict on them.",
                              units_size(budget.room).text));
    else if (!budget.files)
        conclude(verdict, "fits", json_string("There are no files under these paths."));
    else if (budget.fitting == budget.bytes)
        explain_fit(verdict, &budget, field_count(survey, "ranks"));
    else
        explain_no_fit(verdict, &budget, json_object_get(survey, "disks"));
    if (budget.dead)
        advise(verdict,
               "%s of the cache is dead: it holds files that were replaced or removed. That counts "
               "as room, because the daemon frees it when room is needed.",
               units_size(budget.dead).text);

    json_object_set_new(survey, "data",
                        json_pack("{sI sI sI sI}", "files", (json_int_t)budget.files, "bytes",
                                  (json_int_t)budget.bytes, "fitting_bytes",
                                  (json_int_t)budget.fitting, "room", (json_int_t)budget.room));
    json_object_set_new(survey, "verdict", verdict);
    return status;
}
