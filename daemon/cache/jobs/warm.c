#include "daemon/cache/jobs/warm.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/cache/catalog/client.h"
#include "daemon/cache/catalog/name.h"
#include "daemon/cache/fill/spill.h"
#include "daemon/cache/jobs/state.h"
#include "daemon/cache/jobs/walk.h"
#include "daemon/cache/jobs/warm_options.h"
#include "daemon/common/alloc.h"
#include "daemon/common/json.h"
#include "daemon/disk/disk.h"

enum {
    WINDOW_FILES = 1024,
    WINDOW_BYTES = 256 << 20,
    MAX_ROUNDS = 5,
};

struct warm {
    struct cache *cache;
    struct job *job;
    json_t *request;
    struct warm_options options;
    struct selection selection;
    struct rate_limit rate_limit;
    uint64_t pin_id;
    bool is_renewal; /* nobody is watching, so its troubles go to the log */

    struct walk walk;
    unsigned round;
    struct dataset **datasets; /* kept from eviction while it runs */
    size_t dataset_count;
    uint64_t dry_room;

    struct file_access *accesses;
    size_t access_count;
    size_t next;
    struct list items;
    size_t item_count;
    uint64_t item_bytes;
    struct task advance;
    bool is_advancing;
};

/* A file in the window. It waits for its fill, and then for its copy on disk. */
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
    /* Its files are pinned, and nobody has asked for their neighbours. */
    if (warm->is_renewal)
        return;
    for (size_t i = warm->dataset_count; i--;)
        if (warm->datasets[i] == dataset)
            return;
    warm->datasets = alloc_grow(warm->datasets, warm->dataset_count, sizeof(struct dataset *));
    warm->datasets[warm->dataset_count++] = dataset_ref(dataset);
    dataset->jobs++;
    dataset->warm_began_at = warm->job->started_at;
}

static void warm_free(struct warm *warm)
{
    for (size_t i = 0; i < warm->access_count; i++)
        file_access_clear(&warm->accesses[i]);
    for (size_t i = 0; i < warm->dataset_count; i++) {
        warm->datasets[i]->jobs--;
        dataset_touch(warm->datasets[i]);
        dataset_unref(warm->datasets[i]);
    }
    free(warm->accesses);
    free(warm->datasets);
    selection_clear(&warm->selection);
    json_decref(warm->request);
    free(warm);
}

static void finish(struct warm *warm)
{
    struct pin *pin = pin_find(warm->cache, warm->pin_id);
    struct job *job = warm->job;

    if (pin && !warm->is_renewal && (job->is_cancelled || !pin->file_count))
        pin_free(pin);
    warm->cache->pins_need_check = true;
    /* Whoever is told that it is warm may kill the daemon next. */
    state_save(warm->cache);
    job_end(job);
    warm_free(warm);
}

/* Someone who cannot read another's dataset is not told where it is. */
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
    const struct file *file = file_find(warm->cache, &version->id);

    if (warm->options.to_disk)
        return disk_has(warm->cache->disk, version);
    return file && file->segment && file_version_equal(&file->at.version, version);
}

static void count_in_dry_run(struct warm *warm, const struct file_version *version)
{
    struct progress *progress = &warm->job->progress;

    if (is_in_place(warm, version))
        count_file(&progress->done_files, &progress->done_bytes, version->size);
    else if (version->size > warm->dry_room)
        count_file(&progress->unfit_files, &progress->unfit_bytes, version->size);
    if (version->size <= warm->dry_room)
        warm->dry_room -= version->size;
}

/* Returns a new reference. */
static struct dataset *dataset_of_root(const struct warm *warm, const struct walk_find *find)
{
    uid_t uid = warm->job->owner;
    struct dataset *dataset =
        warm->options.name ? dataset_named(warm->cache, warm->options.name, uid)
                           : dataset_for(warm->cache, find->root, find->path != find->root, uid);

    dataset_add_root(dataset, find->root);
    dataset->is_partial |= !filter_takes_all(&warm->options.filter);
    return dataset;
}

static void on_found(struct walk *walk, const struct walk_find *find)
{
    struct warm *warm = container_of(walk, struct warm, walk);
    struct progress *progress = &warm->job->progress;
    const struct pin *pin = pin_find(warm->cache, warm->pin_id);

    /* A renewal can outlive its pin, and must not bring back what was evicted with it. */
    if (pin ? pin_excludes(pin, find->entry->path) : warm->is_renewal)
        return;
    count_file(&progress->files, &progress->bytes, find->entry->file.version.size);
    if (warm->options.dry_run) {
        count_in_dry_run(warm, &find->entry->file.version);
        return;
    }

    struct dataset *dataset = dataset_of_root(warm, find);
    struct name *name = name_learn(walk->as, find->path, find->entry, find->asked_at, dataset);
    if (name && name->file->found_by == warm->job->id) {
        progress->files--;
        progress->bytes -= file_size(name->file);
    } else if (name) {
        const struct dataset *old = name->file->dataset;

        name->file->found_by = warm->job->id;
        /* A file stays in a dataset that was warmed, unless that one's owner gives a new name. */
        if (old != dataset &&
            (!old->warmed || (warm->options.name && old->owner == dataset->owner)))
            file_move(name->file, dataset);
        protect_dataset(warm, name->file->dataset);
        warm->accesses = alloc_grow(warm->accesses, warm->access_count, sizeof *warm->accesses);
        warm->accesses[warm->access_count++] = name_access(name);
    } else {
        on_failed(walk, find->path, -ESTALE, "it went away while it was being listed");
    }
    dataset_unref(dataset);
}

static void advance_soon(struct warm *warm)
{
    if (!warm->is_advancing)
        inbox_post(warm->cache->inbox, &warm->advance);
    warm->is_advancing = true;
}

static void account(struct warm *warm, const struct file_access *access, int status)
{
    struct progress *progress = &warm->job->progress;
    uint64_t size = file_size(access->file);

    if (status == 0) {
        count_file(&progress->done_files, &progress->done_bytes, size);
    } else if (status == -ENOSPC) {
        count_file(&progress->unfit_files, &progress->unfit_bytes, size);
    } else if (warm->job->is_cancelled) {
        return;
    } else if (access->file->was_evicted) {
        on_failed(&warm->walk, access->path, -ECANCELED, "it was evicted during the warm");
    } else if (status == -ESTALE && warm->round < MAX_ROUNDS) {
        progress->files--;
        progress->bytes -= size;
        walk_add(&warm->walk, access->path);
    } else {
        on_failed(&warm->walk, access->path, status, NULL);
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

    /* A file that was wanted in RAM is there, whatever became of its copy. */
    end_item(item, item->warm->options.to_disk ? item->waiter.waiter.status : 0);
}

static void spill(struct warm_item *item)
{
    item->waiter.waiter.task.done = on_spilled;
    spill_request(&item->warm->accesses[item->access], &item->waiter);
}

static void on_filled(struct task *task)
{
    struct warm_item *item = container_of(task, struct warm_item, waiter.waiter.task);

    if (item->waiter.waiter.status == 0 && item->warm->cache->disk)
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
        .claim = ROOM_FOR_WARM,
        .rate_limit = &warm->rate_limit,
        .fetched = &item->fetched,
    };
    list_append(&warm->items, &item->link);
    warm->item_count++;
    warm->item_bytes += file_size(access->file);
    if (warm->options.to_disk)
        spill(item);
    else
        fill_request(access, &item->waiter);
}

static void advance(struct task *task)
{
    struct warm *warm = container_of(task, struct warm, advance);
    /* A slow warm keeps a small window, so that it does not sit on the slots of other warms. */
    uint64_t window = rate_limit_trim(&warm->rate_limit, WINDOW_BYTES);

    warm->is_advancing = false;
    if (warm->job->is_cancelled)
        warm->next = warm->access_count;
    while (warm->next < warm->access_count && warm->item_count < WINDOW_FILES &&
           (warm->item_count < 2 || warm->item_bytes < window))
        begin_item(warm);
    if (warm->item_count)
        return;
    if (walk_is_idle(&warm->walk)) {
        finish(warm);
        return;
    }
    warm->round++;
    warm->job->state = JOB_LISTING;
    walk_go(&warm->walk);
}

static void hold(struct warm *warm, struct pin *pin)
{
    struct file **files = alloc_zeroed(warm->access_count, sizeof(struct file *));
    size_t count = 0;
    struct error error;

    for (size_t i = 0; i < warm->access_count; i++)
        if (!file_is_dropped(warm->accesses[i].file))
            files[count++] = file_ref(warm->accesses[i].file);
    if (pin_hold(pin, files, count, &error) == 0)
        return;

    if (warm->is_renewal)
        log_error("%s: %s", warm->job->name, error.text);
    warm->job->refusal = alloc_string(error.text);
    /* It leaves no trace in the catalog, unless another warm is at work there. */
    unsigned own_jobs = warm->is_renewal ? 0 : 1;
    for (; warm->next < warm->access_count; warm->next++) {
        struct file *file = warm->accesses[warm->next].file;

        if (!file->segment && !file->fill && !file->spill && !file->pins &&
            !file_is_dropped(file) && file->dataset->jobs == own_jobs)
            file_drop(file);
    }
}

static void on_walked(struct walk *walk)
{
    struct warm *warm = container_of(walk, struct warm, walk);
    struct pin *pin = pin_find(warm->cache, warm->pin_id);

    if (pin && !warm->job->is_cancelled)
        hold(warm, pin);
    else if (!pin && warm->is_renewal)
        warm->job->is_cancelled = true;
    warm->job->state = JOB_WORKING;
    advance_soon(warm);
}

static void tick(void *work)
{
    struct warm *warm = work;

    if (warm->job->is_cancelled)
        walk_cancel(&warm->walk);
    if (warm->job->state == JOB_LISTING)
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

static struct pin *make_pin(const struct warm *warm, json_t *paths, const void *holder)
{
    static const char *const kept[] = {"name", "include", "exclude", "shard"};
    json_t *request = json_build("{sO}", "targets", paths);

    for (size_t i = 0; i < sizeof kept / sizeof *kept; i++)
        if (json_object_get(warm->request, kept[i]))
            json_put(request, kept[i], json_incref(json_object_get(warm->request, kept[i])));

    struct pin *pin = pin_new(warm->selection.as, request);
    pin->holder = warm->options.while_connected ? holder : NULL;
    if (warm->options.ttl > 0)
        pin->expires_ns = clock_wall_ns() + (int64_t)(warm->options.ttl * 1e9);
    return pin;
}

static uint64_t room_for(const struct warm *warm)
{
    const struct cache *cache = warm->cache;
    uint64_t pinned = (uint64_t)cache->totals.pinned_footprint;

    if (warm->options.to_disk)
        return disk_report(cache->disk).capacity;
    return MAX(room_limit(cache), pinned) - pinned;
}

static int begin(struct principal *as, json_t *request, struct warm **result, struct error *error)
{
    struct warm *warm = alloc_one(struct warm);

    /* So that reads from before the warm are not taken for reads during it. */
    clients_scan(as->cache, 0);
    warm->cache = as->cache;
    warm->request = json_incref(request);
    int status = warm_options_read(request, &warm->options, error);
    if (status == 0 && warm->options.to_disk && !as->cache->disk)
        status =
            error_set(error, -ENOTSUP, "the daemon has no disk tier: start it with --disk DIR");
    if (status == 0)
        status = selection_init(&warm->selection, as, request, error);
    if (status == 0)
        status = job_begin(&warm->selection, warm->options.name, &warm->job, error);
    if (status < 0) {
        warm_free(warm);
        return status;
    }

    warm->job->work = warm;
    warm->job->tick = tick;
    warm->rate_limit.rate = warm->options.rate;
    warm->dry_room = room_for(warm);
    warm->advance.done = advance;
    warm->walk = (struct walk){.as = as,
                               .filter = &warm->options.filter,
                               .found = on_found,
                               .failed = on_failed,
                               .done = on_walked};
    walk_init(&warm->walk);
    list_init(&warm->items);
    *result = warm;
    return 0;
}

static void go(struct warm *warm, const json_t *paths, struct pin *pin)
{
    if (pin) {
        warm->pin_id = pin->id;
        pin->job_id = warm->job->id;
    }
    for (size_t i = 0; i < json_array_size(paths); i++)
        walk_add(&warm->walk, json_string_value(json_array_get(paths, i)));
    walk_go(&warm->walk);
}

int warm_start(struct principal *as, json_t *request, const void *holder, struct job **job,
               struct error *error)
{
    struct warm *warm;

    if (begin(as, request, &warm, error) < 0)
        return error->code;

    json_t *paths = selection_paths(&warm->selection);
    bool pins = warm->options.pin && !warm->options.dry_run;
    go(warm, paths, pins ? make_pin(warm, paths, holder) : NULL);
    json_decref(paths);
    *job = warm->job;
    return 0;
}

static int renew(struct pin *pin, bool holds_at_once, struct error *error)
{
    struct warm *warm;

    if (begin(pin->owner, pin->request, &warm, error) < 0)
        return error->code;
    warm->is_renewal = true;
    if (holds_at_once)
        pin_hold_resident(pin, &warm->selection);
    go(warm, json_object_get(pin->request, "targets"), pin);
    return 0;
}

int warm_renew(struct pin *pin, struct error *error)
{
    return renew(pin, false, error);
}

void warm_resume(struct pin *pin)
{
    struct error error;

    if (renew(pin, true, &error) < 0)
        log_warning("cannot resume a pin: %s", error.text);
}
