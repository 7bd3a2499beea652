#include "daemon/cache/jobs/evict.h"

#include <errno.h>
#include <event2/event.h>

#include "daemon/cache/catalog/result.h"
#include "daemon/cache/fill/repack.h"
#include "daemon/disk/disk.h"

static const struct timeval POLL = {.tv_usec = 2000};
static const double MAX_WAIT_SECONDS = 30;

static struct repack_queue *repacks_of(const struct evict *evict)
{
    return evict->jobs->scheduler->room->repacks;
}

static void evict_file(struct evict *evict, struct file *file, struct target *target)
{
    struct disk *disk = evict->jobs->catalog->disk;
    uid_t owner = file->segment ? file->segment->owner->identity.uid : file->dataset->owner;

    if (!principal_may_manage(evict->selection->as, owner)) {
        target->foreign += file->segment != NULL;
        return;
    }
    if (file->pins) {
        target->pinned++;
        return;
    }
    target->matched++;
    if (file->segment) {
        evict->evicted_files++;
        evict->evicted_bytes += file_size(file);
        repack_queue_add(repacks_of(evict), file->segment);
        file_evict(file);
    }
    if (evict->from_disk) {
        uint64_t used_before = disk_report(disk).used;

        disk_remove(disk, &file->at.version);
        evict->disk_bytes += used_before - disk_report(disk).used;
    }
    /* Its results need it. They come later in the scan, and may be pinned, or another user's. */
    if (!list_is_empty(&file->results))
        return;
    file->was_evicted = true;
    file_drop(file);
}

/* The disk tier also has copies of files that are not in the catalog. They are matched by path. */
static bool is_selected_copy(void *context, const char *path, uid_t owner)
{
    const struct evict *evict = context;
    struct target *target = selection_match_copy(evict->selection, path);

    if (!target || !principal_may_manage(evict->selection->as, owner))
        return false;
    target->matched++;
    return true;
}

static void finish(struct evict *evict)
{
    const char *pinned = evict->force ? "pinned by another user" : "pinned: unpin, or use --force";

    for (size_t i = 0; i < evict->selection->count; i++) {
        const struct target *target = &evict->selection->targets[i];

        target_report_files(target, target->pinned, -EBUSY, pinned, evict->failures);
        /* Someone who cannot reach the target must not learn that it is cached. */
        if (target->status == 0)
            target_report_files(target, target->foreign, -EPERM, "another user's", evict->failures);
    }
    evict->done(evict);
}

static void wait_until_freed(evutil_socket_t fd, short events, void *argument)
{
    struct evict *evict = argument;
    const struct catalog *catalog = evict->jobs->catalog;

    repack_start_next(evict->jobs->scheduler);
    bool is_freeing = repack_queue_is_busy(repacks_of(evict)) || arena_releasing(catalog->arena);
    if (!is_freeing || catalog->stopping || clock_now() > evict->deadline ||
        event_base_once(evict->jobs->loop, -1, EV_TIMEOUT, wait_until_freed, evict, &POLL) < 0)
        finish(evict);
}

static void visit(struct file_scan *scan, struct file *file)
{
    struct evict *evict = container_of(scan, struct evict, scan);
    struct target *target = selection_match_file(evict->selection, file);
    struct file *source = file->result ? file->result->source : NULL;

    if (target)
        evict_file(evict, file, target);
    /* A source that was in the catalog only for its results goes with the last of them. */
    if (source && list_is_empty(&source->results) && !source->segment && !source->pins &&
        !source->fill && !source->spill && !source->dataset->jobs)
        file_drop(source);
}

static void on_visited(struct file_scan *scan)
{
    struct evict *evict = container_of(scan, struct evict, scan);

    repack_queue_resume(repacks_of(evict));
    if (evict->from_disk)
        evict->disk_bytes += disk_remove_if(evict->jobs->catalog->disk, is_selected_copy, evict);
    evict->deadline = evict->evicted_files ? clock_now() + MAX_WAIT_SECONDS : 0;
    wait_until_freed(-1, 0, evict);
}

static void begin_scan(struct evict *evict)
{
    /* A repack would move files that a later slice is about to drop. */
    repack_queue_pause(repacks_of(evict));
    file_scan_start(&evict->scan, evict->jobs->catalog, visit, on_visited);
}

static void on_unpinned(struct unpin *unpin)
{
    struct evict *evict = container_of(unpin, struct evict, unpin);

    /* The scan reports the files that other users still pin. */
    for (size_t i = 0; i < evict->selection->count; i++)
        evict->selection->targets[i].foreign = 0;
    begin_scan(evict);
}

static void on_locked(struct task *task)
{
    struct evict *evict = container_of(task, struct evict, locking);

    pins_unlock(evict->jobs->pins);
    begin_scan(evict);
}

void evict_start(struct jobs *jobs, struct evict *evict)
{
    evict->jobs = jobs;
    if (evict->force) {
        evict->unpin = (struct unpin){.selection = evict->selection, .done = on_unpinned};
        unpin_start(jobs->pins, &evict->unpin);
    } else {
        /* Wait for the lock, because a pin that has just ended may still be releasing its files. */
        evict->locking.done = on_locked;
        pins_lock(jobs->pins, &evict->locking);
    }
}
