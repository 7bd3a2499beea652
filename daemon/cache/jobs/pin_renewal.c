#include "daemon/cache/jobs/pin_renewal.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/cache/jobs/pin_scan.h"
#include "daemon/cache/jobs/warm.h"
#include "daemon/common/alloc.h"

static const double CHECK_SECONDS = 0.5;
static const double RENEW_SECONDS = 10; /* between the warms of a pin that stays incomplete */

/* Looks for the pins that need renewing. */
struct renewal_scan {
    struct pin_scan scan;
    struct jobs *jobs;

    /* For a refresh. */
    const struct selection *selection;
    struct waiter *waiter;
};

static void renew(struct jobs *jobs, struct pin *pin)
{
    const struct job *job = job_find(jobs, pin->job_id);
    struct error error;

    if (pin->is_ended || jobs->catalog->stopping || (job && job_is_running(job)))
        return;
    pin->renew_at = clock_now() + RENEW_SECONDS;
    if (warm_renew(jobs, pin, &error) < 0)
        log_warning("cannot renew a pin: %s", error.text);
}

static struct renewal_scan *renewal_of(struct pin_scan *scan)
{
    return container_of(scan, struct renewal_scan, scan);
}

static bool is_dropped_or_selected(struct pin_scan *scan, struct pin *pin, struct file *file)
{
    return file_is_dropped(file) || selection_match_file(renewal_of(scan)->selection, file);
}

static void renew_if_selected(struct pin_scan *scan, struct pin *pin, bool is_selected)
{
    if (is_selected)
        renew(renewal_of(scan)->jobs, pin);
}

static void on_refreshed(struct pin_scan *scan)
{
    struct renewal_scan *renewal = renewal_of(scan);

    waiter_wake(renewal->jobs->catalog->inbox, renewal->waiter, 0);
    free(renewal);
}

void pin_renewal_refresh(struct jobs *jobs, const struct selection *selection,
                         struct waiter *waiter)
{
    struct renewal_scan *renewal = alloc_one(struct renewal_scan);

    *renewal = (struct renewal_scan){
        .scan = {.visit = is_dropped_or_selected,
                 .end_pin = renew_if_selected,
                 .done = on_refreshed},
        .jobs = jobs,
        .selection = selection,
        .waiter = waiter,
    };
    pin_scan_start(jobs->pins, &renewal->scan);
}

static struct principal *own_principal(struct catalog *catalog)
{
    int count = MAX(getgroups(0, NULL), 0);
    struct identity identity = {geteuid(), getegid(), 0, alloc_zeroed((size_t)count, sizeof(gid_t)),
                                NULL};

    identity.group_count = (size_t)MAX(getgroups(count, identity.groups), 0);
    struct principal *principal =
        principal_connect(catalog, &identity, sources_watch_mounts(catalog->sources, getpid()));
    principal_disconnect(principal);
    free(identity.groups);
    return principal;
}

static struct pin *make_configured(struct pins *pins, struct principal *self, const char *path)
{
    struct string_list targets = {0};

    string_list_add(&targets, path);
    struct pin *pin = pin_new(pins, self, targets, NULL, &FILTER_ALL);
    pin->is_configured = true;
    return pin;
}

void pin_renewal_start(struct jobs *jobs)
{
    const struct string_list *paths = &jobs->catalog->settings->pins;
    struct principal *self = own_principal(jobs->catalog);

    for (size_t i = 0; i < paths->count; i++)
        warm_resume(jobs, make_configured(jobs->pins, self, paths->items[i]));
    principal_unref(self);
}

static bool is_configured_for(const struct pin *pin, const struct principal *self, const char *path)
{
    return pin->is_configured && pin->owner == self && strcmp(pin->targets.items[0], path) == 0;
}

static bool is_listed(const struct pin *pin, const struct principal *self,
                      const struct string_list *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        if (is_configured_for(pin, self, paths->items[i]))
            return true;
    return false;
}

static struct pin *find_or_make_configured(struct pins *pins, struct principal *self,
                                           const char *path)
{
    list_for_each (pin, &pins->all, struct pin, link)
        if (is_configured_for(pin, self, path))
            return pin;
    return make_configured(pins, self, path);
}

void pin_renewal_reconfigure(struct jobs *jobs)
{
    const struct string_list *paths = &jobs->catalog->settings->pins;
    struct principal *self = own_principal(jobs->catalog);

    list_for_each (pin, &jobs->pins->all, struct pin, link)
        if (pin->is_configured && !is_listed(pin, self, paths))
            pin_end(pin);
    for (size_t i = 0; i < paths->count; i++) {
        struct pin *pin = find_or_make_configured(jobs->pins, self, paths->items[i]);

        /* The settings override any `unpin` of single files. */
        set_clear(&pin->unpinned);
        renew(jobs, pin);
    }
    principal_unref(self);
}

static bool is_absent(struct pin_scan *scan, struct pin *pin, struct file *file)
{
    return !file->segment;
}

static void renew_if_incomplete(struct pin_scan *scan, struct pin *pin, bool has_absent_file)
{
    if (!has_absent_file && !pin->has_new_results && (pin->file_count || pin->filter.decoder)) {
        pin->renew_at = 0;
        return;
    }
    pins_request_check(pin->pins);
    if (clock_now() >= pin->renew_at && !pin->pins->room->is_exceeded)
        renew(renewal_of(scan)->jobs, pin);
}

static void on_checked(struct pin_scan *scan)
{
    struct renewal_scan *renewal = renewal_of(scan);

    renewal->jobs->pins->is_checking = false;
    free(renewal);
}

static void start_check(struct jobs *jobs)
{
    struct renewal_scan *renewal = alloc_one(struct renewal_scan);

    jobs->pins->need_check = false;
    jobs->pins->is_checking = true;
    jobs->pins->checked_at = clock_now();
    *renewal = (struct renewal_scan){
        .scan = {.visit = is_absent, .end_pin = renew_if_incomplete, .done = on_checked},
        .jobs = jobs,
    };
    pin_scan_start(jobs->pins, &renewal->scan);
}

void pin_renewal_tick(struct jobs *jobs)
{
    struct pins *pins = jobs->pins;

    list_for_each (pin, &pins->all, struct pin, link)
        if (pin->expires_ns && pin->expires_ns <= clock_wall_ns())
            pin_end(pin);
    if (pins->need_check && !pins->is_checking && clock_now() - pins->checked_at > CHECK_SECONDS)
        start_check(jobs);
}
