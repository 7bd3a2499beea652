/*
 * The new files are pinned before the old ones are released, so a file that is in both is never
 * open to eviction. There are four passes:
 *
 * 1. Measure what only this pin holds, to tell the user what the other pins hold.
 * 2. Pin the new files.
 * 3. Measure the old files that would leave, and decide.
 * 4. Release the old files, or the new ones if they were refused.
 */
#include "daemon/cache/jobs/pin_hold.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/catalog/result.h"
#include "daemon/common/alloc.h"
#include "proto/units.h"

static struct pin_hold *hold_of(struct sliced_loop *loop)
{
    return container_of(loop, struct pin_hold, loop);
}

static struct catalog *catalog_of(const struct pin_hold *hold)
{
    return hold->pin->owner->catalog;
}

static bool has_one_pin(const struct file *file)
{
    return file->pins == 1 && !file_is_dropped(file);
}

static void release_file(struct sliced_loop *loop, size_t index)
{
    pin_release_file(hold_of(loop)->files[index]);
}

static void finish(struct sliced_loop *loop)
{
    struct pin_hold *hold = hold_of(loop);

    free(hold->files);
    pins_unlock(hold->pin->pins);
    hold->done(hold, hold->refusal.code ? hold->refusal.text : NULL);
}

/* A pin that does not grow is always accepted. So is one for which nothing has to be fetched. */
static int check_fit(const struct pin_hold *hold, struct error *error)
{
    const struct catalog *catalog = catalog_of(hold);
    const struct file_totals *totals = &catalog->totals;
    uint64_t limit = room_limit(hold->pin->pins->room);
    uint64_t total =
        MAX((uint64_t)totals->pinned_footprint, hold->leaving_bytes) - hold->leaving_bytes;
    uint64_t others = MIN(hold->others_bytes, total);

    if (hold->added_bytes <= hold->leaving_bytes ||
        total + room_overhead(hold->pin->pins->room) <= limit ||
        totals->pinned_files - hold->leaving_absent_files == totals->pinned_resident_files)
        return 0;
    return error_set(error, -ENOSPC,
                     "the pin does not fit: it needs %s, the %s is %s, and %s is pinned already",
                     units_size(total - others).text,
                     limit < catalog->settings->capacity ? "room on this host" : "capacity",
                     units_size(limit).text, units_size(others).text);
}

static void decide(struct sliced_loop *loop)
{
    struct pin_hold *hold = hold_of(loop);
    struct pin *pin = hold->pin;

    if (!pin->is_ended && check_fit(hold, &hold->refusal) == 0) {
        struct file **old_files = pin->files;
        size_t old_count = pin->file_count;

        pin->files = hold->files;
        pin->file_count = hold->file_count;
        hold->files = old_files;
        hold->file_count = old_count;
        pin_end_older_copies(pin);
    }
    sliced_loop_start(loop, catalog_of(hold)->inbox, hold->file_count, release_file, finish);
}

static void measure_leaving(struct sliced_loop *loop, size_t index)
{
    struct pin_hold *hold = hold_of(loop);
    const struct file *file = hold->pin->files[index];

    if (has_one_pin(file)) {
        hold->leaving_bytes += file->footprint;
        hold->leaving_absent_files += !file->segment;
    }
}

static void on_taken(struct sliced_loop *loop)
{
    struct pin_hold *hold = hold_of(loop);

    sliced_loop_start(loop, catalog_of(hold)->inbox, hold->pin->file_count, measure_leaving,
                      decide);
}

static void take_file(struct sliced_loop *loop, size_t index)
{
    struct pin_hold *hold = hold_of(loop);
    struct file *file = hold->accesses[index].file;

    if (file_is_dropped(file))
        return;
    hold->added_bytes += file->pins ? 0 : file->footprint;
    hold->files = alloc_grow(hold->files, hold->file_count, sizeof(struct file *));
    hold->files[hold->file_count++] = pin_take_file(file);
}

static void on_measured(struct sliced_loop *loop)
{
    struct pin_hold *hold = hold_of(loop);

    sliced_loop_start(loop, catalog_of(hold)->inbox, hold->access_count, take_file, on_taken);
}

static void subtract_own(struct sliced_loop *loop, size_t index)
{
    struct pin_hold *hold = hold_of(loop);
    const struct file *file = hold->pin->files[index];

    if (has_one_pin(file))
        hold->others_bytes -= MIN(file->footprint, hold->others_bytes);
}

static void on_locked(struct task *task)
{
    struct pin_hold *hold = container_of(task, struct pin_hold, locking);
    const struct catalog *catalog = catalog_of(hold);

    hold->others_bytes = (uint64_t)catalog->totals.pinned_footprint;
    sliced_loop_start(&hold->loop, catalog->inbox, hold->pin->file_count, subtract_own,
                      on_measured);
}

void pin_hold_start(struct pin_hold *hold)
{
    hold->locking.done = on_locked;
    pins_lock(hold->pin->pins, &hold->locking);
}

/* Whether a walk would find this resident file. Its record's path is the only name that it has. */
static bool would_find(const struct pin *pin, const struct selection *selection,
                       const struct file *file)
{
    if (pin->filter.decoder || file->result)
        return pin->filter.decoder && result_is_from(file, pin->filter.decoder, pin->owner) &&
               !pin_excludes(pin, file->path);

    const struct target *target = selection_match_path(selection, file->path);
    char *path = target ? mount_view_client_path(pin->owner->identity.view, file->path) : NULL;
    bool is_found = path && path_is_under(path, target->path) &&
                    filter_reaches_file(&pin->filter, target->path, path) &&
                    !pin_excludes(pin, file->path);
    free(path);
    return is_found;
}

void pin_hold_resident(struct pin *pin, const struct selection *selection)
{
    list_for_each (file, &pin->owner->catalog->allocated_files, struct file, link) {
        if (file->segment && would_find(pin, selection, file)) {
            pin->files = alloc_grow(pin->files, pin->file_count, sizeof(struct file *));
            pin->files[pin->file_count++] = pin_take_file(file);
        }
    }
}
