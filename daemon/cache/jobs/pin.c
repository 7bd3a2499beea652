#include "daemon/cache/jobs/pin.h"

#include <event2/buffer.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/catalog/name.h"
#include "daemon/cache/catalog/result.h"
#include "daemon/cache/catalog/result_path.h"
#include "daemon/common/alloc.h"
#include "proto/result_name.h"
#include "proto/text.h"

void pins_init(struct pins *pins, struct room *room)
{
    *pins = (struct pins){.room = room};
    list_init(&pins->all);
    list_init(&pins->lock_queue);
}

static struct inbox *inbox_of(const struct pins *pins)
{
    return pins->room->catalog->inbox;
}

void pins_lock(struct pins *pins, struct task *task)
{
    if (pins->is_locked)
        list_append(&pins->lock_queue, &task->link);
    else
        inbox_post(inbox_of(pins), task);
    pins->is_locked = true;
}

void pins_unlock(struct pins *pins)
{
    struct task *next = list_pop(&pins->lock_queue, struct task, link);

    pins->is_locked = next;
    if (next)
        inbox_post(inbox_of(pins), next);
}

struct pin *pin_new(struct pins *pins, struct principal *owner, struct string_list targets,
                    const char *name, const struct filter *filter)
{
    struct pin *pin = alloc_one(struct pin);

    pin->pins = pins;
    pin->id = ++pins->last_id;
    pin->owner = principal_ref(owner);
    pin->targets = targets;
    pin->encoded_targets = alloc_check(evbuffer_new());
    pin->name = name ? alloc_string(name) : NULL;
    pin->filter = filter_copy(filter);
    list_append(&pins->all, &pin->link);
    pins->revision++;
    return pin;
}

void pin_add_target(struct pin *pin, const char *path)
{
    string_list_add(&pin->targets, path);
    pin->pins->revision++;
}

struct file *pin_take_file(struct file *file)
{
    file_add_pins(file, 1);
    return file_ref(file);
}

void pin_release_file(struct file *file)
{
    file_add_pins(file, -1);
    file_unref(file);
}

static void release_one(struct sliced_loop *loop, size_t index)
{
    struct pin *pin = container_of(loop, struct pin, releasing);

    if (index < pin->file_count)
        pin_release_file(pin->files[index]);
    if (pin->targets.count)
        string_list_truncate(&pin->targets, pin->targets.count - 1);
}

static void on_released(struct sliced_loop *loop)
{
    struct pin *pin = container_of(loop, struct pin, releasing);

    pins_unlock(pin->pins);
    free(pin->files);
    string_list_clear(&pin->targets);
    evbuffer_free(pin->encoded_targets);
    free(pin->name);
    filter_clear(&pin->filter);
    set_clear(&pin->unpinned);
    principal_unref(pin->owner);
    free(pin);
}

static void release_all(struct task *task)
{
    struct pin *pin = container_of(task, struct pin, locking);

    sliced_loop_start(&pin->releasing, inbox_of(pin->pins),
                      MAX(pin->file_count, pin->targets.count), release_one, on_released);
}

void pin_end(struct pin *pin)
{
    if (pin->is_ended)
        return;
    pin->is_ended = true;
    pin->pins->revision++;
    list_remove(&pin->link);
    pin->locking.done = release_all;
    pins_lock(pin->pins, &pin->locking);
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
           principal_confinement(a->owner) == principal_confinement(b->owner) &&
           (a->name && b->name ? strcmp(a->name, b->name) == 0 : a->name == b->name) &&
           filter_equal(&a->filter, &b->filter) && string_list_equal(&a->targets, &b->targets);
}

void pin_end_older_copies(const struct pin *pin)
{
    list_for_each (old, &pin->pins->all, struct pin, link)
        if (old->id < pin->id && pin_is_saved(old) && pin_is_saved(pin) &&
            is_same_request(old, pin))
            pin_end(old);
}

bool pin_excludes(const struct pin *pin, const char *path)
{
    if (!pin->unpinned.newest)
        return false;

    char *source = result_path_source(path);
    char *key = alloc_check(text_escape(source, TEXT_FOR_JSON));
    free(source);
    bool is_unpinned = set_has(&pin->unpinned, key, strlen(key));
    free(key);
    return is_unpinned;
}

void pin_exclude(struct pin *pin, const struct file *file)
{
    if (file->result && file->result->source)
        file = file->result->source;
    list_for_each (name, &file->names, struct name, in_file) {
        char *key = alloc_check(text_escape(name_target(name), TEXT_FOR_JSON));

        set_add(&pin->unpinned, key, strlen(key));
        free(key);
    }
    pin->pins->revision++;
}

void pins_note_result(struct pins *pins, const char *tag, uid_t owner)
{
    list_for_each (pin, &pins->all, struct pin, link) {
        if (pin->filter.decoder && result_tag_has_name(tag, pin->filter.decoder) &&
            principal_may_manage(pin->owner, owner)) {
            pin->has_new_results = true;
            pins_request_check(pins);
        }
    }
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
