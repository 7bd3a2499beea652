#include "daemon/cache/jobs/pin.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/arena/segment.h"
#include "daemon/base/log.h"
#include "daemon/cache/catalog/name.h"
#include "daemon/cache/fill/room.h"
#include "daemon/cache/jobs/warm.h"
#include "daemon/common/alloc.h"
#include "daemon/common/json.h"
#include "proto/units.h"

static const double CHECK_SECONDS = 0.5;
static const double RENEW_SECONDS = 10; /* between the warms of a pin that stays incomplete */

struct pin *pin_new(struct principal *owner, json_t *request)
{
    struct pin *pin = alloc_one(struct pin);

    pin->id = ++owner->cache->last_pin_id;
    pin->owner = principal_ref(owner);
    pin->request = request;
    pin->except = json_build("{}");
    list_append(&owner->cache->pins, &pin->link);
    owner->cache->state_changed = true;
    return pin;
}

static void add_pins(struct file **files, size_t count, int pins)
{
    for (size_t i = 0; i < count; i++)
        file_add_pins(files[i], pins);
}

static void free_files(struct file **files, size_t count)
{
    for (size_t i = 0; i < count; i++)
        file_unref(files[i]);
    free(files);
}

void pin_free(struct pin *pin)
{
    pin->owner->cache->state_changed = true;
    add_pins(pin->files, pin->file_count, -1);
    free_files(pin->files, pin->file_count);
    list_remove(&pin->link);
    json_decref(pin->request);
    json_decref(pin->except);
    principal_unref(pin->owner);
    free(pin);
}

struct pin *pin_find(const struct cache *cache, uint64_t id)
{
    list_for_each (pin, &cache->pins, struct pin, link)
        if (pin->id == id)
            return pin;
    return NULL;
}

static bool is_lasting(const struct pin *pin)
{
    return !pin->holder && !pin->is_configured;
}

/* Pinning the same thing again replaces the pin, and so its time to live. */
static void supersede(const struct pin *pin)
{
    list_for_each (old, &pin->owner->cache->pins, struct pin, link)
        if (old->id < pin->id && is_lasting(old) && is_lasting(pin) &&
            old->owner->identity.uid == pin->owner->identity.uid &&
            json_equal(old->request, pin->request))
            pin_free(old);
}

int pin_hold(struct pin *pin, struct file **files, size_t count, struct error *error)
{
    struct cache *cache = pin->owner->cache;
    uint64_t before = (uint64_t)cache->totals.pinned_footprint;
    uint64_t limit = room_limit(cache);

    add_pins(pin->files, pin->file_count, -1);
    uint64_t others = (uint64_t)cache->totals.pinned_footprint;
    add_pins(files, count, 1);
    uint64_t after = (uint64_t)cache->totals.pinned_footprint;

    bool is_resident = cache->totals.pinned_files == cache->totals.pinned_resident_files;
    if (after > before && after + segment_overhead() > limit && !is_resident) {
        add_pins(files, count, -1);
        add_pins(pin->files, pin->file_count, 1);
        free_files(files, count);
        return error_set(
            error, -ENOSPC,
            "the pin does not fit: it needs %s, the %s is %s, and %s is pinned already",
            units_size(after - others).text,
            limit < cache->settings->capacity ? "room on this host" : "capacity",
            units_size(limit).text, units_size(others).text);
    }
    free_files(pin->files, pin->file_count);
    pin->files = files;
    pin->file_count = count;
    supersede(pin);
    return 0;
}

void pin_hold_resident(struct pin *pin, const struct selection *selection)
{
    size_t count;
    size_t kept = 0;
    struct file **files = files_snapshot(pin->owner->cache, &count);
    struct error error;

    for (size_t i = 0; i < count; i++) {
        struct file *file = files[i];

        if (file->segment && selection_match_file(selection, file) &&
            !pin_excludes(pin, file->path))
            files[kept++] = file;
        else
            file_unref(file);
    }
    pin_hold(pin, files, kept, &error);
}

bool pin_excludes(const struct pin *pin, const char *path)
{
    if (!json_object_size(pin->except))
        return false;

    json_t *key = json_text(path);
    bool is_there = json_object_get(pin->except, json_string_value(key));
    json_decref(key);
    return is_there;
}

/* Whether the selection takes in all that the pin was asked for. */
static bool is_covered(const struct pin *pin, const struct selection *selection)
{
    const json_t *targets = json_object_get(pin->request, "targets");

    for (size_t i = 0; i < json_array_size(targets); i++)
        if (!selection_match_path(selection, json_string_value(json_array_get(targets, i))))
            return false;
    return true;
}

static void make_exception(struct pin *pin, const struct file *file)
{
    list_for_each (name, &file->names, struct name, in_file) {
        json_t *key = json_text(name_target(name));

        json_put(pin->except, json_string_value(key), json_true());
        json_decref(key);
    }
    pin->owner->cache->state_changed = true;
}

static void release(struct pin *pin, const struct selection *selection)
{
    bool is_theirs = principal_may_manage(selection->as, pin->owner->identity.uid);
    bool is_whole = is_theirs && is_covered(pin, selection);
    size_t before = pin->file_count;
    size_t kept = 0;

    for (size_t i = 0; i < before; i++) {
        struct file *file = pin->files[i];
        struct target *target = selection_match_file(selection, file);

        if (target && is_theirs) {
            target->matched++;
            if (!is_whole)
                make_exception(pin, file);
            file_add_pins(file, -1);
            file_unref(file);
        } else {
            if (target)
                target->foreign++;
            pin->files[kept++] = file;
        }
    }
    pin->file_count = kept;
    if (is_whole || (before && !kept))
        pin_free(pin);
}

void pins_release(const struct selection *selection)
{
    list_for_each (pin, &selection->as->cache->pins, struct pin, link)
        release(pin, selection);
}

void pins_end_with(struct cache *cache, const void *holder)
{
    list_for_each (pin, &cache->pins, struct pin, link)
        if (pin->holder == holder)
            pin_free(pin);
}

static void renew(struct pin *pin)
{
    const struct job *job = job_find(pin->owner->cache, pin->job_id);
    struct error error;

    if (job && job_is_running(job))
        return;
    pin->renew_at = clock_now() + RENEW_SECONDS;
    if (warm_renew(pin, &error) < 0)
        log_warning("cannot renew a pin: %s", error.text);
}

static bool has_selected_file(const struct pin *pin, const struct selection *selection)
{
    for (size_t i = 0; i < pin->file_count; i++)
        if (file_is_dropped(pin->files[i]) || selection_match_file(selection, pin->files[i]))
            return true;
    return false;
}

void pins_renew(const struct selection *selection)
{
    list_for_each (pin, &selection->as->cache->pins, struct pin, link)
        if (has_selected_file(pin, selection))
            renew(pin);
}

static struct principal *own_principal(struct cache *cache)
{
    int count = MAX(getgroups(0, NULL), 0);
    struct identity identity = {geteuid(), getegid(), 0,
                                alloc_zeroed((size_t)count, sizeof(gid_t))};

    identity.group_count = (size_t)MAX(getgroups(count, identity.groups), 0);
    struct principal *principal =
        principal_of_process(cache, &identity, mount_table_read(getpid()));
    free(identity.groups);
    return principal;
}

void pins_configure(struct cache *cache)
{
    const struct settings_list *paths = &cache->settings->pins;
    struct principal *self = own_principal(cache);

    list_for_each (pin, &cache->pins, struct pin, link)
        if (pin->is_configured)
            pin_free(pin);
    for (size_t i = 0; i < paths->count; i++) {
        struct pin *pin =
            pin_new(self, json_build("{s[o]}", "targets", json_text(paths->items[i])));

        pin->is_configured = true;
        warm_resume(pin);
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

void pins_tick(struct cache *cache)
{
    double now = clock_now();
    bool must_look = cache->pins_need_check && now - cache->pins_checked_at > CHECK_SECONDS;

    if (must_look) {
        cache->pins_checked_at = now;
        cache->pins_need_check = false;
    }
    list_for_each (pin, &cache->pins, struct pin, link) {
        if (pin->expires_ns && pin->expires_ns <= clock_wall_ns()) {
            pin_free(pin);
        } else if (must_look && !is_complete(pin)) {
            cache->pins_need_check = true;
            if (now >= pin->renew_at && !cache->shedding)
                renew(pin);
        } else if (must_look) {
            pin->renew_at = 0;
        }
    }
}
