/* `unpin`, `evict` and `refresh` act on cached files, and reply when they are done. */
#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/jobs/evict.h"
#include "daemon/cache/jobs/refresh.h"
#include "daemon/common/alloc.h"
#include "daemon/server/command.h"

static void on_unpinned(struct unpin *unpin)
{
    struct command *command = command_of_selection(unpin->selection);
    uint64_t unpinned = 0;

    free(unpin);
    for (size_t i = 0; i < command->selection.count; i++) {
        const struct target *target = &command->selection.targets[i];

        unpinned += target->matched;
        if (target->status == 0 && !target->matched)
            target_report_files(target, target->foreign, -EPERM, "pinned by another user",
                                &command->failures);
    }
    command_report(command, json_build("{sI}", "unpinned", (json_int_t)unpinned));
}

void verb_unpin(struct command *command)
{
    struct unpin *unpin = alloc_one(struct unpin);

    *unpin = (struct unpin){.selection = &command->selection, .done = on_unpinned};
    unpin_start(&command->cache->pins, unpin);
}

static void on_evicted(struct evict *evict)
{
    json_t *result = json_build("{}");

    json_put_count(result, "files", evict->evicted_files);
    json_put_count(result, "bytes", evict->evicted_bytes);
    json_put_count(result, "disk_bytes", evict->disk_bytes);
    command_report(command_of_selection(evict->selection), result);
    free(evict);
}

void verb_evict(struct command *command)
{
    struct evict *evict = alloc_one(struct evict);

    *evict = (struct evict){
        .selection = &command->selection,
        .failures = &command->failures,
        .force = command_flag(command, "force"),
        .from_disk = command_flag(command, "disk"),
        .done = on_evicted,
    };
    evict_start(&command->cache->jobs, evict);
}

static void on_refreshed(struct refresh *refresh)
{
    json_t *result = json_build("{}");

    json_put_count(result, "checked", refresh->checked);
    json_put_count(result, "changed", refresh->changed);
    command_report(command_of_selection(refresh->selection), result);
    free(refresh);
}

void verb_refresh(struct command *command)
{
    struct refresh *refresh = alloc_one(struct refresh);

    *refresh = (struct refresh){
        .selection = &command->selection, .failures = &command->failures, .done = on_refreshed};
    refresh_start(&command->cache->jobs, refresh);
}
