#include "daemon/cache/jobs/pin.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/arena/segment.h"
#include "daemon/cache/catalog/name.h"
#include "daemon/common/alloc.h"
#include "proto/text.h"
#include "proto/units.h"

void pins_init(struct pins *pins, struct room *room)
{
    *pins = (struct pins){.room = room};
    list_init(&pins->all);
}

struct pin *pin_new(struct pins *pins, struct principal *owner, struct string_list targets,
                    const char *name, const struct filter *filter)
{
    struct pin *pin = alloc_one(struct pin);

    pin->pins = pins;
    pin->id = ++pins->last_id;
    pin->owner = principal_ref(owner);
    pin->targets = targets;
    pin->name = name ? alloc_string(name) : NULL;
    pin->filter = filter_copy(filter);
    list_append(&pins->all, &pin->link);
    pins->revision++;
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

void pin_end(struct pin *pin)
{
    pin->pins->revision++;
    add_pins(pin->files, pin->file_count, -1);
    free_files(pin->files, pin->file_count);
    list_remove(&pin->link);
    string_list_clear(&pin->targets);
    free(pin->name);
    filter_clear(&pin->filter);
    set_clear(&pin->unpinned);
    principal_unref(pin->owner);
    free(pin);
}

struct pin *pin_find(const struct pins *pins, uint64_t id)
{
    list_for_each (pin, &pins->all, struct pin, link)
        if (pin->id == id)
            return pin;
    return NULL;
}

static bool is_same_request(const struct pin *a, const struct pin *b)
{
    return a->owner->identity.uid == b->owner->identity.uid &&
           (a->name && b->name ? strcmp(a->name, b->name) == 0 : a->name == b->name) &&
           filter_equal(&a->filter, &b->filter) && string_list_equal(&a->targets, &b->targets);
}

/* Pinning the same thing again replaces the older pin, and so gives it a new time to live. */
static void end_older_copies(const struct pin *pin)
{
    list_for_each (old, &pin->pins->all, struct pin, link)
        if (old->id < pin->id && pin_is_saved(old) && pin_is_saved(pin) &&
            is_same_request(old, pin))
            pin_end(old);
}

int pin_hold(struct pin *pin, struct file **files, size_t count, struct error *error)
{
    struct catalog *catalog = pin->owner->catalog;
    uint64_t before = (uint64_t)catalog->totals.pinned_footprint;
    uint64_t limit = room_limit(pin->pins->room);

    add_pins(pin->files, pin->file_count, -1);
    uint64_t others = (uint64_t)catalog->totals.pinned_footprint;
    add_pins(files, count, 1);
    uint64_t after = (uint64_t)catalog->totals.pinned_footprint;

    bool is_resident = catalog->totals.pinned_files == catalog->totals.pinned_resident_files;
    if (after > before && after + segment_overhead() > limit && !is_resident) {
        add_pins(files, count, -1);
        add_pins(pin->files, pin->file_count, 1);
        free_files(files, count);
        return error_set(
            error, -ENOSPC,
            "the pin does not fit: it needs %s, the %s is %s, and %s is pinned already",
            units_size(after - others).text,
            limit < catalog->settings->capacity ? "room on this host" : "capacity",
            units_size(limit).text, units_size(others).text);
    }
    free_files(pin->files, pin->file_count);
    pin->files = files;
    pin->file_count = count;
    end_older_copies(pin);
    return 0;
}

static bool takes_path(const struct pin *pin, const struct selection *selection, const char *path)
{
    const struct target *target = selection_match_path(selection, path);

    return target && filter_reaches_file(&pin->filter, target->path, path);
}

/* Whether a walk would find this resident file, as far as the catalog can tell. */
static bool takes_file(const struct pin *pin, const struct selection *selection,
                       const struct file *file)
{
    if (pin_excludes(pin, file->path))
        return false;
    list_for_each (name, &file->names, struct name, in_file)
        if (takes_path(pin, selection, name->path) ||
            (name->target && takes_path(pin, selection, name->target)))
            return true;
    return takes_path(pin, selection, file->path);
}

void pin_hold_resident(struct pin *pin, const struct selection *selection)
{
    size_t count;
    size_t kept = 0;
    struct file **files = files_snapshot(pin->owner->catalog, &count);
    struct error error;

    for (size_t i = 0; i < count; i++) {
        struct file *file = files[i];

        if (file->segment && takes_file(pin, selection, file))
            files[kept++] = file;
        else
            file_unref(file);
    }
    pin_hold(pin, files, kept, &error);
}

bool pin_excludes(const struct pin *pin, const char *path)
{
    if (!pin->unpinned.newest)
        return false;

    char *key = alloc_check(text_escape(path, TEXT_FOR_JSON));
    bool is_unpinned = set_has(&pin->unpinned, key, strlen(key));
    free(key);
    return is_unpinned;
}

/* Whether the selection includes every target of the pin. */
static bool is_covered(const struct pin *pin, const struct selection *selection)
{
    for (size_t i = 0; i < pin->targets.count; i++)
        if (!selection_match_path(selection, pin->targets.items[i]))
            return false;
    return true;
}

static void exclude(struct pin *pin, const struct file *file)
{
    list_for_each (name, &file->names, struct name, in_file) {
        char *key = alloc_check(text_escape(name_target(name), TEXT_FOR_JSON));

        set_add(&pin->unpinned, key, strlen(key));
        free(key);
    }
    pin->pins->revision++;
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
                exclude(pin, file);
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
        pin_end(pin);
}

void pins_release(struct pins *pins, const struct selection *selection)
{
    list_for_each (pin, &pins->all, struct pin, link)
        release(pin, selection);
}

void pins_end_with(struct pins *pins, const struct client *holder)
{
    list_for_each (pin, &pins->all, struct pin, link)
        if (pin->holder == holder)
            pin_end(pin);
}

void pins_end_all(struct pins *pins)
{
    list_for_each (pin, &pins->all, struct pin, link)
        pin_end(pin);
}
