#include "daemon/cache/jobs/warm.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/cache/catalog/file_scan.h"
#include "daemon/cache/catalog/name.h"
#include "daemon/cache/catalog/result.h"
#include "daemon/cache/fill/fill.h"
#include "daemon/cache/fill/spill.h"
#include "daemon/cache/jobs/pin_hold.h"
#include "daemon/cache/jobs/state.h"
#include "daemon/cache/jobs/walk.h"
#include "daemon/common/alloc.h"
#include "daemon/disk/disk.h"

enum {
    WINDOW = 2,     /* times what the scheduler admits, so that its queue is never empty */
    MAX_ROUNDS = 2, /* after the first, for files that changed while they were fetched */
};

struct warm {
    struct jobs *jobs;
    struct catalog *catalog;
    struct job *job;
    char *name;
    struct filter filter;
    struct warm_options options;
    struct selection selection;
    struct rate_limit rate_limit;
    uint64_t pin_id;
    bool is_renewal; /* no user sees its job, so its failures are logged */

    bool has_all_roots;    /* the paths that the walk starts from */
    struct file_scan scan; /* for the files of named datasets, or a decoder's results */
    struct walk walk;
    unsigned round;
    struct dataset **datasets; /* that it protects from eviction */
    size_t dataset_count;

    /* For a dry run, which adds nothing to the catalog. */
    struct set dry_files; /* the ids of the files that it has counted */
    uint64_t dry_room;    /* the bytes that would still be free */

    struct file_access *accesses;
    size_t access_count;
    size_t next;
    struct list items;
    size_t item_count;
    uint64_t item_bytes;
    struct task advance;
    bool is_advancing;
    struct pin_hold hold;
    struct sliced_loop loop; /* over the targets, and later over `accesses` */
};

/* A file that is being warmed. It waits for its fill, and then for its copy on disk. */
struct warm_item {
    struct fill_waiter waiter;
    struct list link;
    struct warm *warm;
    size_t access;
    uint64_t fetched;
    uint64_t shown; /* its part of the job's partial_bytes */
};

static void protect_dataset(struct warm *warm, struct dataset *dataset)
{
    /* A renewal's own files are pinned. It must not protect the rest of their dataset. */
    if (warm->is_renewal)
        return;
    for (size_t i = warm->dataset_count; i--;)
        if (warm->datasets[i] == dataset)
            return;
    warm->datasets = alloc_grow(warm->datasets, warm->dataset_count, sizeof(struct dataset *));
    warm->datasets[warm->dataset_count++] = dataset;
    dataset_begin_warm(dataset, warm->job->started_at);
}

static void warm_free(struct warm *warm)
{
    for (size_t i = 0; i < warm->dataset_count; i++)
        dataset_end_warm(warm->datasets[i]);
    free(warm->accesses);
    free(warm->datasets);
    selection_clear(&warm->selection);
    set_clear(&warm->dry_files);
    filter_clear(&warm->filter);
    free(warm->name);
    free(warm);
}

static void release_access(struct sliced_loop *loop, size_t index)
{
    file_access_clear(&container_of(loop, struct warm, loop)->accesses[index]);
}

static void finish(struct sliced_loop *loop)
{
    struct warm *warm = container_of(loop, struct warm, loop);
    struct pin *pin = pin_find(warm->jobs->pins, warm->pin_id);
    struct job *job = warm->job;

    if (pin && !warm->is_renewal && (job->is_cancelled || !pin->file_count))
        pin_end(pin);
    pins_request_check(warm->jobs->pins);
    /* Save first, so that a warm that is reported as done survives a crash. */
    state_save(warm->jobs->state);
    job_end(job);
    warm_free(warm);
}

/* A failure must not reveal the path of another user's dataset. It gets the name instead. */
static bool is_foreign_root(const struct selection *selection, const char *path, const char **label)
{
    for (size_t i = 0; selection->has_datasets && i < selection->count; i++) {
        const struct target *target = &selection->targets[i];

        if (target->dataset && !principal_may_manage(selection->as, target->dataset->owner) &&
            strcmp(target->path, path) == 0) {
            *label = target_label(target);
            return true;
        }
    }
    return false;
}

static void on_failed(struct walk *walk, const char *path, int status, const char *reason)
{
    struct warm *warm = container_of(walk, struct warm, walk);

    if (is_foreign_root(&warm->selection, path, &path)) {
        status = -ENOENT;
        reason = "no such file, directory or dataset";
    }
    if (warm->is_renewal && !warm->job->failures.count && status != -ECANCELED)
        log_warning("cannot pin %s: %s", path, reason ? reason : error_meaning(status));
    failures_add(&warm->job->failures, path, status, reason);
}

static void count_file(uint64_t *files, uint64_t *bytes, uint64_t size)
{
    ++*files;
    *bytes += size;
}

static bool is_in_place(const struct warm *warm, const struct file_version *version)
{
    const struct file *file = file_find(warm->catalog, &version->id);

    if (warm->options.to_disk)
        return disk_has(warm->catalog->disk, version);
    return file && file->segment && file_version_equal(&file->at.version, version);
}

/* A dry run's room leaves out what is pinned, so a pinned file needs only what it has grown by. */
static uint64_t dry_room_needed(const struct warm *warm, const struct walk_find *find)
{
    const struct file_version *version = &find->entry->file.version;
    const struct name *name = name_find(warm->walk.as, find->path);
    const struct file *known = file_find(warm->catalog, &version->id);

    if (!known && name)
        known = name->file; /* the version that it replaces */
    if (warm->options.to_disk || !known || !known->pins)
        return version->size;
    return version->size - MIN(file_size(known), version->size);
}

static void count_in_dry_run(struct warm *warm, const struct file_version *version, uint64_t needed)
{
    struct progress *progress = &warm->job->progress;

    if (!set_add(&warm->dry_files, &version->id, sizeof version->id))
        return;
    count_file(&progress->files, &progress->bytes, version->size);
    if (is_in_place(warm, version))
        count_file(&progress->done_files, &progress->done_bytes, version->size);
    else if (needed > warm->dry_room)
        count_file(&progress->unfit_files, &progress->unfit_bytes, version->size);
    if (needed <= warm->dry_room)
        warm->dry_room -= needed;
}

/* Returns a new reference. */
static struct dataset *dataset_of_root(const struct warm *warm, const struct walk_find *find)
{
    uid_t uid = warm->job->owner;
    char *translated = mount_view_daemon_path(warm->walk.as->identity.view, find->root);
    const char *root = translated ? translated : find->entry->path;
    struct dataset *dataset =
        warm->name ? dataset_named(warm->catalog, warm->name, uid)
                   : dataset_for(warm->catalog, root, translated && find->path != find->root, uid);

    dataset_add_root(dataset, root);
    free(translated);
    dataset->is_partial |= !filter_takes_all(&warm->filter);
    return dataset;
}

/* If a renewal's pin has ended, it must not bring back files that were evicted since. */
static bool is_unpinned(const struct warm *warm, const char *path)
{
    const struct pin *pin = pin_find(warm->jobs->pins, warm->pin_id);

    return pin ? pin_excludes(pin, path) : warm->is_renewal;
}

static void add_access(struct warm *warm, struct file_access access)
{
    protect_dataset(warm, access.file->dataset);
    warm->accesses = alloc_grow(warm->accesses, warm->access_count, sizeof *warm->accesses);
    warm->accesses[warm->access_count++] = access;
}

static void on_found(struct walk *walk, const struct walk_find *find)
{
    struct warm *warm = container_of(walk, struct warm, walk);
    struct progress *progress = &warm->job->progress;

    if (is_unpinned(warm, find->entry->path))
        return;

    if (warm->options.dry_run) {
        count_in_dry_run(warm, &find->entry->file.version, dry_room_needed(warm, find));
        return;
    }
    count_file(&progress->files, &progress->bytes, find->entry->file.version.size);

    struct dataset *dataset = dataset_of_root(warm, find);
    struct name *name = name_learn(walk->as, find->path, find->entry, find->asked_at, dataset);
    if (name && name->file->found_by == warm->job->id) {
        progress->files--;
        progress->bytes -= file_size(name->file);
    } else if (name) {
        const struct dataset *old = name->file->dataset;

        name->file->found_by = warm->job->id;
        if (warm->options.standalone)
            file_want_standalone(name->file);
        /* A file leaves a warmed dataset only if that dataset's owner warms it under a name. */
        if (old != dataset && (!old->warmed || (warm->name && old->owner == dataset->owner)))
            file_move(name->file, dataset);
        add_access(warm, name_access(name));
    } else {
        on_failed(walk, find->path, -ESTALE, "it went away while it was being listed");
    }
    dataset_unref(dataset);
}

static void advance_soon(struct warm *warm)
{
    if (!warm->is_advancing)
        inbox_post(warm->catalog->inbox, &warm->advance);
    warm->is_advancing = true;
}

static void retry_or_fail(struct warm *warm, const struct file_access *access, int status)
{
    struct progress *progress = &warm->job->progress;
    char *own_path = mount_view_client_path(warm->walk.as->identity.view, access->path);
    const char *path = own_path ? own_path : warm->job->name;

    if (access->file->was_evicted) {
        on_failed(&warm->walk, path, -ECANCELED, "it was evicted during the warm");
    } else if (status == -ESTALE && access->file->result) {
        on_failed(&warm->walk, warm->filter.decoder, status, "a result was lost during the warm");
    } else if (status == -ESTALE && own_path && warm->round < MAX_ROUNDS) {
        progress->files--;
        progress->bytes -= file_size(access->file);
        walk_add(&warm->walk, path);
    } else {
        on_failed(&warm->walk, path, status,
                  status == -ENOMEM ? "featurecached is short of memory to parse it" : NULL);
    }
    free(own_path);
}

static void account(struct warm *warm, const struct file_access *access, int status)
{
    struct progress *progress = &warm->job->progress;
    uint64_t size = file_size(access->file);

    if (status == 0) {
        count_file(&progress->done_files, &progress->done_bytes, size);
    } else if (status == -ENOSPC) {
        count_file(&progress->unfit_files, &progress->unfit_bytes, size);
    } else if (!warm->job->is_cancelled) {
        retry_or_fail(warm, access, status);
    }
}

static void end_item(struct warm_item *item, int status)
{
    struct warm *warm = item->warm;
    const struct file_access *access = &warm->accesses[item->access];

    account(warm, access, status);
    warm->job->progress.fetched_bytes += item->fetched;
    warm->job->progress.partial_bytes -= item->shown;
    warm->item_count--;
    warm->item_bytes -= file_size(access->file);
    list_remove(&item->link);
    free(item);
    advance_soon(warm);
}

static void on_spilled(struct task *task)
{
    struct warm_item *item = container_of(task, struct warm_item, waiter.waiter.task);

    /* A warm to RAM has succeeded, even if the copy to disk failed. */
    end_item(item, item->warm->options.to_disk ? item->waiter.waiter.status : 0);
}

static void spill(struct warm_item *item)
{
    item->waiter.waiter.task.done = on_spilled;
    spill_request(item->warm->jobs->scheduler->spills, &item->warm->accesses[item->access],
                  &item->waiter);
}

static void on_filled(struct task *task)
{
    struct warm_item *item = container_of(task, struct warm_item, waiter.waiter.task);

    if (item->waiter.waiter.status == 0 && item->warm->catalog->disk)
        spill(item);
    else
        end_item(item, item->waiter.waiter.status);
}

static void begin_item(struct warm *warm)
{
    struct warm_item *item = alloc_one(struct warm_item);
    const struct file_access *access = &warm->accesses[warm->next];

    item->warm = warm;
    item->access = warm->next++;
    item->waiter = (struct fill_waiter){
        .waiter.task.done = on_filled,
        .reason = FILL_FOR_WARM,
        .rate_limit = &warm->rate_limit,
        .fetched = &item->fetched,
    };
    list_append(&warm->items, &item->link);
    warm->item_count++;
    warm->item_bytes += file_size(access->file);
    if (warm->options.to_disk)
        spill(item);
    else
        fill_request(warm->jobs->scheduler, access, &item->waiter);
}

static void advance(struct task *task)
{
    struct warm *warm = container_of(task, struct warm, advance);
    const struct parallelism *admitted = &warm->jobs->scheduler->io->parallelism;
    /* A rate-limited warm starts few fills, or they would hold slots that other warms need. */
    uint64_t window = rate_limit_trim(&warm->rate_limit, WINDOW * admitted->bytes_in_flight);

    warm->is_advancing = false;
    if (warm->job->is_cancelled)
        warm->next = warm->access_count;
    while (warm->next < warm->access_count &&
           warm->item_count < (size_t)WINDOW * admitted->files_in_flight &&
           (warm->item_count < 2 || warm->item_bytes < window))
        begin_item(warm);
    if (warm->item_count)
        return;
    if (walk_is_idle(&warm->walk)) {
        sliced_loop_start(&warm->loop, warm->catalog->inbox, warm->access_count, release_access,
                          finish);
        return;
    }
    warm->round++;
    warm->job->state = JOB_LISTING;
    walk_go(&warm->walk);
}

static void begin_filling(struct warm *warm)
{
    if (warm->is_renewal && !pin_find(warm->jobs->pins, warm->pin_id))
        warm->job->is_cancelled = true;
    warm->job->state = JOB_WORKING;
    advance_soon(warm);
}

/* Drops a file that this warm only added to the catalog, unless another warm may need it. */
static void forget_refused(struct sliced_loop *loop, size_t index)
{
    struct warm *warm = container_of(loop, struct warm, loop);
    struct file *file = warm->accesses[warm->next++].file;
    unsigned own_jobs = warm->is_renewal ? 0 : 1;

    if (!file->result && !file->segment && !file->fill && !file->spill && !file->pins &&
        !file_is_dropped(file) && list_is_empty(&file->results) && file->dataset->jobs == own_jobs)
        file_drop(file);
}

static void on_forgotten(struct sliced_loop *loop)
{
    begin_filling(container_of(loop, struct warm, loop));
}

static void on_held(struct pin_hold *hold, const char *refusal)
{
    struct warm *warm = container_of(hold, struct warm, hold);

    if (!refusal) {
        begin_filling(warm);
        return;
    }
    if (warm->is_renewal)
        log_error("%s: %s", warm->job->name, refusal);
    warm->job->refusal = alloc_string(refusal);
    sliced_loop_start(&warm->loop, warm->catalog->inbox, warm->access_count - warm->next,
                      forget_refused, on_forgotten);
}

static void on_walked(struct walk *walk)
{
    struct warm *warm = container_of(walk, struct warm, walk);
    struct pin *pin = pin_find(warm->jobs->pins, warm->pin_id);

    if (!pin || warm->job->is_cancelled) {
        begin_filling(warm);
        return;
    }
    warm->hold = (struct pin_hold){.pin = pin,
                                   .accesses = warm->accesses,
                                   .access_count = warm->access_count,
                                   .done = on_held};
    pin_hold_start(&warm->hold);
}

static void tick(void *work)
{
    struct warm *warm = work;

    if (warm->job->is_cancelled)
        walk_cancel(&warm->walk);
    if (warm->job->state == JOB_LISTING && warm->has_all_roots)
        walk_go(&warm->walk);
    warm->job->progress.partial_bytes = 0;
    list_for_each (item, &warm->items, struct warm_item, link) {
        struct file *file = warm->accesses[item->access].file;

        item->shown = MIN(item->fetched, file_size(file));
        warm->job->progress.partial_bytes += item->shown;
        if (warm->job->is_cancelled) {
            item->waiter.is_abandoned = true;
            fill_cancel_if_unwanted(file);
        }
    }
}

static void walk_for_pin(struct warm *warm, struct pin *pin)
{
    warm->pin_id = pin->id;
    pin->job_id = warm->job->id;
    pin->has_new_results = false;
}

/* The pin gets its targets as the walk does. */
static struct pin *make_pin(const struct warm *warm)
{
    struct pin *pin = pin_new(warm->jobs->pins, warm->selection.as, (struct string_list){0},
                              warm->name, &warm->filter);

    if (warm->filter.decoder)
        pin_add_target(pin, "/"); /* its results may be under any path */
    pin->holder = warm->options.holder;
    if (warm->options.ttl > 0)
        pin->expires_ns = clock_wall_ns() + (int64_t)(warm->options.ttl * 1e9);
    return pin;
}

static uint64_t room_for(const struct warm *warm)
{
    const struct catalog *catalog = warm->catalog;
    uint64_t pinned = (uint64_t)catalog->totals.pinned_footprint;

    if (warm->options.to_disk)
        return disk_report(catalog->disk).capacity;
    return MAX(room_limit(warm->jobs->scheduler->room), pinned) - pinned;
}

/* Sets the filter's decoder, if a target is a decoder's name. */
static int choose_decoder(const struct selection *selection, struct filter *filter,
                          struct error *error)
{
    for (size_t i = 0; i < selection->count && !filter->decoder; i++) {
        const struct dataset *dataset = selection->targets[i].dataset;

        if (dataset && dataset->tag)
            filter->decoder = alloc_string(dataset->name);
    }
    if (filter->decoder && (selection->count > 1 || !filter_takes_all(filter)))
        return error_set(error, -EINVAL, "%s is a decoder: give it alone, with no glob or shard",
                         filter->decoder);
    return 0;
}

/* Returns NULL after a failure. */
static struct warm *warm_new(struct jobs *jobs, const struct warm_request *request,
                             struct error *error)
{
    if (request->options.to_disk && !jobs->catalog->disk) {
        error_set(error, -ENOTSUP, "the daemon has no disk tier: start it with --disk DIR");
        return NULL;
    }

    struct warm *warm = alloc_one(struct warm);
    /* Collect the reports now, or earlier reads would count as reads during the warm. */
    clients_scan(jobs->catalog, 0);
    warm->filter = filter_copy(request->filter);
    if (selection_init(&warm->selection, request->as, request->targets, request->cwd, error) < 0 ||
        choose_decoder(&warm->selection, &warm->filter, error) < 0 ||
        job_begin(jobs, &warm->selection, request->name, &warm->job, error) < 0) {
        warm_free(warm);
        return NULL;
    }

    warm->jobs = jobs;
    warm->catalog = jobs->catalog;
    warm->name = request->name ? alloc_string(request->name) : NULL;
    warm->options = request->options;
    warm->job->work = warm;
    warm->job->tick = tick;
    warm->rate_limit.rate = warm->options.rate;
    warm->dry_room = room_for(warm);
    warm->advance.done = advance;
    warm->walk = (struct walk){
        .as = request->as,
        .filter = &warm->filter,
        .found = on_found,
        .failed = on_failed,
        .done = on_walked,
    };
    walk_init(&warm->walk);
    list_init(&warm->items);
    return warm;
}

static void add_result(struct warm *warm, struct file *file, const struct name *source_name)
{
    struct progress *progress = &warm->job->progress;

    if (is_unpinned(warm, name_target(source_name)))
        return;
    if (warm->options.dry_run) {
        count_in_dry_run(warm, &file->at.version, file->pins ? 0 : file_size(file));
        return;
    }

    struct file_access source = name_access(source_name);
    count_file(&progress->files, &progress->bytes, file_size(file));
    add_access(warm, result_access(&source, file));
    file_access_clear(&source);
}

static void visit_result(struct file_scan *scan, struct file *file)
{
    struct warm *warm = container_of(scan, struct warm, scan);
    const struct principal *as = warm->selection.as;

    if (!result_is_from(file, warm->filter.decoder, as) || result_is_lost(file))
        return;

    const struct name *source_name = result_source_name(file, as);
    if (source_name)
        add_result(warm, file, source_name);
}

static void on_results_found(struct file_scan *scan)
{
    on_walked(&container_of(scan, struct warm, scan)->walk);
}

/* The catalog has all of a decoder's results, so the walk has nothing to do. */
static void find_results(struct warm *warm)
{
    file_scan_start(&warm->scan, warm->catalog, visit_result, on_results_found);
}

static void begin_walking(struct sliced_loop *loop)
{
    struct warm *warm = container_of(loop, struct warm, loop);

    warm->has_all_roots = true;
    if (walk_is_idle(&warm->walk))
        on_walked(&warm->walk);
    else
        walk_go(&warm->walk);
}

static void add_root(struct warm *warm, const char *path)
{
    struct pin *pin = pin_find(warm->jobs->pins, warm->pin_id);

    walk_add(&warm->walk, path);
    if (pin)
        pin_add_target(pin, path);
}

static void add_file_of_dataset(struct file_scan *scan, struct file *file)
{
    struct warm *warm = container_of(scan, struct warm, scan);
    char *path = selection_name_in_dataset(&warm->selection, file);

    if (path)
        add_root(warm, path);
    free(path);
}

/* A dataset that gave no files, such as another user's, stands for its first root. */
static void add_target(struct sliced_loop *loop, size_t index)
{
    struct warm *warm = container_of(loop, struct warm, loop);
    const struct target *target = &warm->selection.targets[index];

    if (!target->matched)
        add_root(warm, target->path);
}

static void add_targets(struct file_scan *scan)
{
    struct warm *warm = container_of(scan, struct warm, scan);

    sliced_loop_start(&warm->loop, warm->catalog->inbox, warm->selection.count, add_target,
                      begin_walking);
}

int warm_start(struct jobs *jobs, const struct warm_request *request, struct job **job,
               struct error *error)
{
    struct warm *warm = warm_new(jobs, request, error);

    if (!warm)
        return error->code;

    if (warm->options.pin && !warm->options.dry_run)
        walk_for_pin(warm, make_pin(warm));
    if (warm->filter.decoder)
        find_results(warm);
    else if (warm->selection.has_datasets)
        file_scan_start(&warm->scan, warm->catalog, add_file_of_dataset, add_targets);
    else
        add_targets(&warm->scan);
    *job = warm->job;
    return 0;
}

static void add_target_of_pin(struct sliced_loop *loop, size_t index)
{
    struct warm *warm = container_of(loop, struct warm, loop);
    const struct pin *pin = pin_find(warm->jobs->pins, warm->pin_id);

    if (pin)
        walk_add(&warm->walk, pin->targets.items[index]);
    else
        sliced_loop_break(loop);
}

/* The first `selected` targets of the pin are the job's selection. Returns NULL after a failure. */
static struct warm *begin_renewal(struct jobs *jobs, struct pin *pin, size_t selected,
                                  struct error *error)
{
    const struct string_list targets = {pin->targets.items, MIN(selected, pin->targets.count)};
    const struct warm_request request = {
        .as = pin->owner, .targets = &targets, .name = pin->name, .filter = &pin->filter};
    struct warm *warm = warm_new(jobs, &request, error);

    if (!warm)
        return NULL;
    warm->is_renewal = true;
    walk_for_pin(warm, pin);
    if (warm->filter.decoder)
        find_results(warm);
    else
        sliced_loop_start(&warm->loop, warm->catalog->inbox, pin->targets.count, add_target_of_pin,
                          begin_walking);
    return warm;
}

/* A pin can have a million targets, and one is enough to name the job. */
int warm_renew(struct jobs *jobs, struct pin *pin, struct error *error)
{
    return begin_renewal(jobs, pin, 1, error) ? 0 : error->code;
}

void warm_resume(struct jobs *jobs, struct pin *pin)
{
    struct error error;
    struct warm *warm = begin_renewal(jobs, pin, SIZE_MAX, &error);

    if (warm)
        pin_hold_resident(pin, &warm->selection);
    else
        log_warning("cannot resume a pin: %s", error.text);
}
