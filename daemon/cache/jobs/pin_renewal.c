#include "daemon/cache/jobs/pin_renewal.h"

#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/cache/jobs/warm.h"
#include "daemon/common/alloc.h"

static const double CHECK_SECONDS = 0.5;
static const double RENEW_SECONDS = 10; /* between the warms of a pin that stays incomplete */

static void renew(struct jobs *jobs, struct pin *pin)
{
    const struct job *job = job_find(jobs, pin->job_id);
    struct error error;

    if (job && job_is_running(job))
        return;
    pin->renew_at = clock_now() + RENEW_SECONDS;
    if (warm_renew(jobs, pin, &error) < 0)
        log_warning("cannot renew a pin: %s", error.text);
}

static bool has_selected_file(const struct pin *pin, const struct selection *selection)
{
    for (size_t i = 0; i < pin->file_count; i++)
        if (file_is_dropped(pin->files[i]) || selection_match_file(selection, pin->files[i]))
            return true;
    return false;
}

void pin_renewal_refresh(struct jobs *jobs, const struct selection *selection)
{
    list_for_each (pin, &jobs->pins->all, struct pin, link)
        if (has_selected_file(pin, selection))
            renew(jobs, pin);
}

static struct principal *own_principal(struct catalog *catalog)
{
    int count = MAX(getgroups(0, NULL), 0);
    struct identity identity = {geteuid(), getegid(), 0,
                                alloc_zeroed((size_t)count, sizeof(gid_t))};

    identity.group_count = (size_t)MAX(getgroups(count, identity.groups), 0);
    struct principal *principal =
        principal_of_process(catalog, &identity, mount_table_read(getpid()));
    free(identity.groups);
    return principal;
}

void pin_renewal_configure(struct jobs *jobs)
{
    const struct string_list *paths = &jobs->catalog->settings->pins;
    struct principal *self = own_principal(jobs->catalog);

    list_for_each (pin, &jobs->pins->all, struct pin, link)
        if (pin->is_configured)
            pin_end(pin);
    for (size_t i = 0; i < paths->count; i++) {
        struct string_list targets = {0};

        string_list_add(&targets, paths->items[i]);
        struct pin *pin = pin_new(jobs->pins, self, targets, NULL, &FILTER_ALL);
        pin->is_configured = true;
        warm_resume(jobs, pin);
    }
    principal_unref(self);
}

static bool is_complete(const struct pin *pin)
{
    for (size_t i = 0; i < pin->file_count; i++)
        if (!pin->files[i]->segment)
            return false;
    return pin->file_count > 0;
}

void pin_renewal_tick(struct jobs *jobs)
{
    struct pins *pins = jobs->pins;
    double now = clock_now();
    bool must_check = pins->need_check && now - pins->checked_at > CHECK_SECONDS;

    if (must_check) {
        pins->checked_at = now;
        pins->need_check = false;
    }
    list_for_each (pin, &pins->all, struct pin, link) {
        if (pin->expires_ns && pin->expires_ns <= clock_wall_ns()) {
            pin_end(pin);
        } else if (must_check && !is_complete(pin)) {
            pins_request_check(pins);
            if (now >= pin->renew_at && !pins->room->is_exceeded)
                renew(jobs, pin);
        } else if (must_check) {
            pin->renew_at = 0;
        }
    }
}
