#include "daemon/cache/freshness/decode_watch.h"

#include "proto/clock.h"

static void on_fingerprinted(struct fingerprint *fingerprint)
{
    struct decode_watch *watch = container_of(fingerprint, struct decode_watch, fingerprint);
    struct file *file = fingerprint->access->file;

    if (fingerprint->status == 0) {
        recheck_if_recent(watch->rechecks, fingerprint->access, watch->started_ns);
        if (file->awaits_recheck && !file->fingerprint)
            file->fingerprint = fingerprint->value;
    }
    waiter_wake(file->catalog->inbox, watch->waiter, fingerprint->status);
}

void decode_watch_start(struct decode_watch *watch, struct rechecks *rechecks,
                        const struct file_access *source, struct waiter *waiter)
{
    const struct file *file = source->file;

    *watch = (struct decode_watch){
        .rechecks = rechecks,
        .waiter = waiter,
        .fingerprint = {.access = source, .done = on_fingerprinted},
        .started_ns = clock_wall_ns(),
    };
    if (!file->fingerprint && (file->awaits_recheck || recheck_is_needed(file, watch->started_ns)))
        fingerprint_start(rechecks->io, &watch->fingerprint);
    else
        waiter_wake(file->catalog->inbox, waiter, 0);
}
