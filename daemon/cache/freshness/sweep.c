#include "daemon/cache/freshness/sweep.h"

#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/cache/freshness/folder_check.h"
#include "daemon/cache/freshness/folder_tree.h"
#include "daemon/common/alloc.h"
#include "proto/units.h"

enum { MAX_RUNNING = 64 }; /* periodic checks of one level */

static const double IDLE_SECONDS = 600;

/*
 * When a check is due, as a part of `revalidate`. The rest is for the check itself. A whole dataset
 * comes due together at first, and needs more time. After that its checks are spread out.
 */
static const double FIRST_CHECK_AFTER = 0.5;
static const double LATER_CHECK_AFTER = 0.9;

/* The warning stays for this long after the last late check, so that it is not logged often. */
static const double MIN_LATE_SECONDS = 5;

struct sweep {
    struct folder_check_request request;
    struct sweeps *sweeps;
    struct sweep_level *level; /* if it is periodic */
    struct sweep_check *check;
    double next_due_at;
};

static void level_init(struct sweep_level *level)
{
    list_init(&level->first_checks);
    list_init(&level->later_checks);
}

void sweeps_init(struct sweeps *sweeps, struct catalog *catalog)
{
    *sweeps = (struct sweeps){.catalog = catalog};
    level_init(&sweeps->parents);
    level_init(&sweeps->leaves);
}

static double due_after(const struct sweeps *sweeps, double part)
{
    return clock_now() + sweeps->catalog->settings->revalidate * part;
}

static void limit_due_times(struct list *queue, double latest)
{
    list_for_each (folder, queue, struct folder, in_sweep)
        folder->due_at = MIN(folder->due_at, latest);
}

static void reschedule_level(const struct sweeps *sweeps, struct sweep_level *level)
{
    limit_due_times(&level->first_checks, due_after(sweeps, FIRST_CHECK_AFTER));
    limit_due_times(&level->later_checks, due_after(sweeps, LATER_CHECK_AFTER));
}

void sweeps_reschedule(struct sweeps *sweeps)
{
    reschedule_level(sweeps, &sweeps->parents);
    reschedule_level(sweeps, &sweeps->leaves);
}

static struct sweep_level *level_of(struct sweeps *sweeps, const struct folder *folder)
{
    return folder->subfolder_count ? &sweeps->parents : &sweeps->leaves;
}

static void enqueue(struct list *before, struct folder *folder, double due_at)
{
    folder->due_at = due_at;
    list_append(before, &folder->in_sweep);
}

static void check_soon(struct sweeps *sweeps, struct folder *folder)
{
    if (list_is_empty(&folder->in_sweep))
        return;
    list_remove(&folder->in_sweep);
    enqueue(level_of(sweeps, folder)->first_checks.next, folder, 0);
}

void sweep_add_folder(struct sweeps *sweeps, struct folder *folder, double checked_at)
{
    if (!list_is_empty(&folder->in_sweep))
        return;
    folder->checked_at = checked_at;
    folder_link_to_parent(folder);
    /* The parent goes first, because its check finds this folder's directory. */
    if (folder->parent)
        sweep_add_folder(sweeps, folder->parent, checked_at);
    enqueue(&level_of(sweeps, folder)->first_checks, folder, due_after(sweeps, FIRST_CHECK_AFTER));
}

static struct sweep *sweep_of(struct folder_check_request *request)
{
    return container_of(request, struct sweep, request);
}

static void on_subfolder_changed(struct folder_check_request *request, struct folder *subfolder)
{
    check_soon(sweep_of(request)->sweeps, subfolder);
}

static void on_delayed(struct folder_check_request *request)
{
    struct sweeps *sweeps = sweep_of(request)->sweeps;
    const struct settings *settings = sweeps->catalog->settings;
    double now = clock_now();

    if (now - folder_checked_at(request->folder) <= settings->revalidate)
        return;
    if (!sweeps_are_late(sweeps))
        log_warning("changes are noticed late: --revalidate %s cannot be kept within --check-rate "
                    "%u; raise one of them",
                    units_time(settings->revalidate).text, settings->check_rate);
    sweeps->late_until = now + MAX(settings->revalidate, MIN_LATE_SECONDS);
}

static void wake_subfolders(struct sweeps *sweeps, const struct folder *folder)
{
    list_for_each (subfolder, &folder->subfolders, struct folder, in_parent)
        if (subfolder->awaits_parent)
            check_soon(sweeps, subfolder);
}

static void on_checked(struct folder_check_request *request, int status)
{
    struct sweep *sweep = sweep_of(request);
    struct sweeps *sweeps = sweep->sweeps;
    struct folder *folder = request->folder;

    sweeps->running--;
    if (sweep->level) {
        sweep->level->running--;
        folder->has_periodic_check = false;
        wake_subfolders(sweeps, folder);
        /* Its next check came due, and was skipped, while this one ran. */
        if (folder->due_at != sweep->next_due_at && status == 0)
            check_soon(sweeps, folder);
    } else {
        folder->checks--;
    }
    if (sweep->check) {
        sweep->check->status = status;
        sweep->check->done(sweep->check);
    }
    folder_unref(folder);
    free(sweep);
    sweeps_tick(sweeps);
}

static struct sweep *sweep_new(struct sweeps *sweeps, struct folder *folder, double timeout)
{
    struct sweep *sweep = alloc_one(struct sweep);

    sweep->sweeps = sweeps;
    sweep->request = (struct folder_check_request){
        .folder = folder_ref(folder),
        .timeout = timeout,
        .subfolder_changed = on_subfolder_changed,
        .delayed = on_delayed,
        .done = on_checked,
    };
    sweeps->running++;
    return sweep;
}

void sweep_folder(struct sweeps *sweeps, struct folder *folder, double timeout,
                  struct sweep_check *check)
{
    struct sweep *sweep = sweep_new(sweeps, folder, timeout);

    sweep->check = check;
    folder->checks++;
    folder_check_start(&sweep->request);
}

void sweep_folder_if_large(struct sweeps *sweeps, struct folder *folder)
{
    if (folder_check_would_list(folder) && !folder->checks && principal_is_swept(folder->principal))
        sweep_folder(sweeps, folder, TIMEOUT_SHORT, NULL);
}

static bool is_being_read(const struct folder *folder)
{
    const struct name *name = list_first(&folder->names, struct name, in_folder);

    return name && dataset_unneeded_seconds(name->file->dataset) < IDLE_SECONDS;
}

static void start_periodic_check(struct sweeps *sweeps, struct sweep_level *level,
                                 struct folder *folder, bool skips_names)
{
    struct sweep *sweep = sweep_new(sweeps, folder, TIMEOUT_SHORT);

    sweep->request.is_periodic = true;
    sweep->request.skips_names = skips_names;
    sweep->level = level;
    sweep->next_due_at = folder->due_at;
    level->running++;
    folder->has_periodic_check = true;
    folder_check_start(&sweep->request);
}

/* Otherwise every folder of a deep tree would look up its whole path in the first round. */
static bool should_await_parent(const struct folder *folder)
{
    const struct folder *parent = folder->parent;

    return !folder->awaits_parent && !folder_tree_directory(folder) && parent &&
           (parent->has_periodic_check || parent->awaits_parent);
}

/* A folder stays in a queue for as long as any of its subfolders does. */
static void handle_due_folder(struct sweeps *sweeps, struct sweep_level *level,
                              struct folder *folder)
{
    bool has_sessions = folder->principal->sessions;
    bool is_read = has_sessions && is_being_read(folder);

    folder->awaits_parent = should_await_parent(folder);
    list_remove(&folder->in_sweep);
    if (has_sessions && !is_read)
        list_for_each (name, &folder->names, struct name, in_folder)
            name_distrust(name);
    if (!is_read && !folder->subfolder_count) {
        folder_unlink(folder);
        return;
    }
    enqueue(&level_of(sweeps, folder)->later_checks, folder, due_after(sweeps, LATER_CHECK_AFTER));
    if (!has_sessions)
        folder->checked_at = clock_now(); /* nothing in it is published */
    else if (!folder->has_periodic_check && !folder->awaits_parent)
        start_periodic_check(sweeps, level, folder, !is_read);
}

static struct folder *earliest_due(const struct sweep_level *level)
{
    struct folder *first = list_first(&level->first_checks, struct folder, in_sweep);
    struct folder *later = list_first(&level->later_checks, struct folder, in_sweep);

    return !later || (first && first->due_at < later->due_at) ? first : later;
}

static void start_due_checks(struct sweeps *sweeps, struct sweep_level *level)
{
    double now = clock_now();
    struct folder *folder;

    while (level->running < MAX_RUNNING && (folder = earliest_due(level)) && folder->due_at < now)
        handle_due_folder(sweeps, level, folder);
}

void sweeps_tick(struct sweeps *sweeps)
{
    if (sweeps_are_late(sweeps) && clock_now() > sweeps->late_until) {
        sweeps->late_until = 0;
        log_info("--check-rate no longer delays the checks for changes");
    }
    if (sweeps->catalog->settings->revalidate == 0)
        return;
    start_due_checks(sweeps, &sweeps->parents);
    start_due_checks(sweeps, &sweeps->leaves);
}

static double oldest_check(const struct list *queue, double oldest)
{
    list_for_each (folder, queue, struct folder, in_sweep)
        if (folder->principal->sessions && folder->checked_at < oldest)
            oldest = MIN(oldest, folder_checked_at(folder));
    return oldest;
}

double sweeps_age(const struct sweeps *sweeps)
{
    double now = clock_now();
    double oldest = oldest_check(&sweeps->parents.first_checks, now);

    oldest = oldest_check(&sweeps->parents.later_checks, oldest);
    oldest = oldest_check(&sweeps->leaves.first_checks, oldest);
    return now - oldest_check(&sweeps->leaves.later_checks, oldest);
}
