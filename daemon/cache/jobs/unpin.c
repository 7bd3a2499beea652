#include "daemon/cache/jobs/unpin.h"

#include <string.h>

static bool covers_every_target(const struct selection *selection, const struct pin *pin)
{
    const char *decoder = pin->filter.decoder;

    if (decoder && !principal_shares_mounts(selection->as, principal_confinement(pin->owner)))
        return false;
    if (decoder && selection_match_decoder(selection, decoder, strlen(decoder)))
        return true;
    for (size_t i = 0; i < pin->targets.count; i++)
        if (!selection_match_path_of(selection, pin->owner, pin->targets.items[i]))
            return false;
    return true;
}

static void begin_pin(struct pin_scan *scan, struct pin *pin)
{
    struct unpin *unpin = container_of(scan, struct unpin, scan);

    unpin->may_manage = principal_may_manage(unpin->selection->as, pin->owner->identity.uid);
    unpin->is_covered = unpin->may_manage && covers_every_target(unpin->selection, pin);
    unpin->kept_count = 0;
}

static bool visit(struct pin_scan *scan, struct pin *pin, struct file *file)
{
    struct unpin *unpin = container_of(scan, struct unpin, scan);
    struct target *target = selection_match_file(unpin->selection, file);

    if (target && unpin->may_manage) {
        target->matched++;
        if (!unpin->is_covered)
            pin_exclude(pin, file);
        pin_release_file(file);
    } else {
        if (target)
            target->foreign++;
        pin->files[unpin->kept_count++] = file;
    }
    return false;
}

static void end_pin(struct pin_scan *scan, struct pin *pin, bool was_stopped)
{
    const struct unpin *unpin = container_of(scan, struct unpin, scan);

    if (unpin->is_covered || (pin->file_count && !unpin->kept_count))
        pin_end(pin);
    pin->file_count = unpin->kept_count;
}

static void finish(struct task *task)
{
    struct unpin *unpin = container_of(task, struct unpin, locking);

    pins_unlock(unpin->scan.pins);
    unpin->done(unpin);
}

/* Queues for the lock again, to wait until the pins that were ended have released every file. */
static void on_scanned(struct pin_scan *scan)
{
    struct unpin *unpin = container_of(scan, struct unpin, scan);

    unpin->locking.done = finish;
    pins_lock(scan->pins, &unpin->locking);
}

void unpin_start(struct pins *pins, struct unpin *unpin)
{
    unpin->scan = (struct pin_scan){
        .begin_pin = begin_pin, .visit = visit, .end_pin = end_pin, .done = on_scanned};
    pin_scan_start(pins, &unpin->scan);
}
