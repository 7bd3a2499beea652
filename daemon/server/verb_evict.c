/* Drops the selected files a slice at a time, and replies once their memory has come back. */
#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>

#include "daemon/cache/fill/repack.h"
#include "daemon/cache/jobs/pin.h"
#include "daemon/common/alloc.h"
#include "daemon/disk/disk.h"
#include "daemon/server/command.h"
#include "daemon/server/server.h"

static const struct timeval POLL = {.tv_usec = 2000};
static const double MAX_SETTLE_SECONDS = 30;

struct eviction {
    struct command *command;
    struct file **files;
    size_t count;
    size_t position;
    struct task slice;
    double deadline;
    uint64_t evicted_files;
    uint64_t evicted_bytes;
    uint64_t disk_bytes;
};

static void evict_file(struct eviction *eviction, struct file *file, struct target *target)
{
    const struct command *command = eviction->command;
    uid_t owner = file->segment ? file->segment->owner->identity.uid : file->dataset->owner;
    uint64_t disk_used = disk_report(command->cache->disk).used;

    if (!principal_may_manage(command->as, owner)) {
        target->foreign += file->segment != NULL;
        return;
    }
    if (file->pins) {
        target->pinned++;
        return;
    }
    target->matched++;
    if (file->segment) {
        eviction->evicted_files++;
        eviction->evicted_bytes += file_size(file);
        command->cache->counters.evictions++;
        repack_request(file->segment);
    }
    if (command_flag(command, "disk")) {
        disk_remove(command->cache->disk, &file->at.version);
        eviction->disk_bytes += disk_used - disk_report(command->cache->disk).used;
    }
    file->was_evicted = true;
    file_drop(file);
}

/* A copy whose file the catalog has forgotten is known by its path. */
static bool is_chosen_copy(void *context, const char *path, uid_t owner)
{
    const struct command *command = context;
    struct target *target = selection_match_path(&command->selection, path);

    if (!target || !principal_may_manage(command->as, owner))
        return false;
    target->matched++;
    return true;
}

static void reply(struct eviction *eviction)
{
    struct command *command = eviction->command;
    json_t *result = json_build("{}");

    for (size_t i = 0; i < command->selection.count; i++) {
        const struct target *target = &command->selection.targets[i];

        command_refuse_files(command, target, target->pinned, -EBUSY,
                             command_flag(command, "force") ? "pinned by another user"
                                                            : "pinned: unpin, or use --force");
        /* Someone who cannot reach the target does not learn that it is cached. */
        if (target->status == 0)
            command_refuse_files(command, target, target->foreign, -EPERM, "another user's");
    }
    json_put_count(result, "files", eviction->evicted_files);
    json_put_count(result, "bytes", eviction->evicted_bytes);
    json_put_count(result, "disk_bytes", eviction->disk_bytes);
    command_report(command, result);
    free(eviction);
}

static void settle(evutil_socket_t fd, short events, void *argument)
{
    struct eviction *eviction = argument;
    struct cache *cache = eviction->command->cache;

    repack_next(cache);
    bool is_settling = repack_is_pending(cache) || arena_releasing(&cache->arena);
    if (!is_settling || cache->stopping || clock_now() > eviction->deadline ||
        event_base_once(eviction->command->peer->server->loop, -1, EV_TIMEOUT, settle, eviction,
                        &POLL) < 0)
        reply(eviction);
}

static void evict_slice(struct task *task)
{
    struct eviction *eviction = container_of(task, struct eviction, slice);
    struct command *command = eviction->command;
    size_t end = MIN(eviction->position + SLICE, eviction->count);

    for (; eviction->position < end; eviction->position++) {
        struct file *file = eviction->files[eviction->position];
        struct target *target = selection_match_file(&command->selection, file);

        if (target)
            evict_file(eviction, file, target);
        file_unref(file);
    }
    if (end < eviction->count) {
        inbox_post(command->cache->inbox, task);
        return;
    }
    free(eviction->files);
    command->cache->repack_holds--;
    if (command_flag(command, "disk"))
        eviction->disk_bytes += disk_remove_if(command->cache->disk, is_chosen_copy, command);
    eviction->deadline = eviction->evicted_files ? clock_now() + MAX_SETTLE_SECONDS : 0;
    settle(-1, 0, eviction);
}

void verb_evict(struct command *command)
{
    struct eviction *eviction = alloc_one(struct eviction);

    if (command_flag(command, "force"))
        pins_release(&command->selection);
    for (size_t i = 0; i < command->selection.count; i++)
        command->selection.targets[i].foreign = 0;
    command->cache->repack_holds++;
    eviction->command = command;
    eviction->files = files_snapshot(command->cache, &eviction->count);
    eviction->slice.done = evict_slice;
    evict_slice(&eviction->slice);
}
