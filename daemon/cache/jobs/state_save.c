/*
 * A pin can have a million targets, and none changes once it is added. So each pin keeps them as
 * JSON text, which is made once, in slices, and the document is put together from pieces of text.
 */
#include <event2/buffer.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/cache/catalog/cache_segment.h"
#include "daemon/cache/jobs/filter_json.h"
#include "daemon/cache/jobs/state.h"
#include "daemon/common/alloc.h"
#include "daemon/common/json.h"

/* The time between saves, as a multiple of the time that one takes. */
static const double SAVE_SPACING = 50;
static const double RETRY_SECONDS = 10;

static json_t *describe_principal(const struct principal *principal)
{
    const struct identity *identity = &principal->identity;
    json_t *groups = json_build("[]");

    for (size_t i = 0; i < identity->group_count; i++)
        json_push(groups, json_integer(identity->groups[i]));
    return json_build("{sI sI so sI}", "uid", (json_int_t)identity->uid, "gid",
                      (json_int_t)identity->gid, "groups", groups, "view",
                      (json_int_t)principal->view_id);
}

static json_t *describe_views(const struct catalog *catalog)
{
    json_t *views = json_build("[]");

    list_for_each (principal, &catalog->principals, struct principal, link) {
        json_t *mounts = mount_view_save(principal->identity.view);

        if (mounts)
            json_push(views, json_build("{so so}", "owner", describe_principal(principal), "mounts",
                                        mounts));
    }
    return views;
}

static json_t *describe_segment(const struct cache_segment *segment)
{
    json_t *dead = json_build("[]");

    for (size_t i = 0; i < segment->dead_count; i++)
        json_push(dead, json_integer((json_int_t)segment->dead[i]));
    return json_build("{sI so so}", "id", (json_int_t)segment->storage->id, "owner",
                      describe_principal(segment->owner), "dead", dead);
}

static json_t *describe_paths(const struct string_list *paths)
{
    json_t *list = json_build("[]");

    for (size_t i = 0; i < paths->count; i++)
        json_push(list, json_path(paths->items[i]));
    return list;
}

static json_t *describe_dataset(const struct dataset *dataset)
{

    json_t *segments = json_build("[]");

    list_for_each (segment, &dataset->segments, struct cache_segment, in_dataset)
        if (segment_is_stored(segment->storage))
            json_push(segments, describe_segment(segment));
    json_t *description = json_build("{so sI sb sb so so}", "name", json_path(dataset->name), "uid",
                                     (json_int_t)dataset->owner, "warmed", dataset->warmed,
                                     "partial", dataset->is_partial, "roots",
                                     describe_paths(&dataset->roots), "segments", segments);
    if (dataset->tag)
        json_put(description, "tag", json_path(dataset->tag));
    return description;
}

static int append_bytes(const char *bytes, size_t size, void *text)
{
    return evbuffer_add(text, bytes, size);
}

static void append_text(struct evbuffer *text, const char *piece)
{
    alloc_check(append_bytes(piece, strlen(piece), text) == 0 ? text : NULL);
}

/* Takes `value`. With JSON_EMBED in `flags`, an object's braces are left out. */
static void append_json(struct evbuffer *text, json_t *value, size_t flags)
{
    int status =
        json_dump_callback(value, append_bytes, text, flags | JSON_COMPACT | JSON_ENCODE_ANY);

    alloc_check(status == 0 ? text : NULL);
    json_decref(value);
}

static void encode_next_target(struct pin *pin)
{
    if (pin->encoded_count == pin->targets.count)
        return;
    append_text(pin->encoded_targets, pin->encoded_count ? "," : "");
    append_json(pin->encoded_targets, json_path(pin->targets.items[pin->encoded_count++]), 0);
}

static void append_request(struct evbuffer *text, struct pin *pin)
{
    json_t *options = json_build("{}");

    if (pin->name)
        json_put(options, "name", json_text(pin->name));
    filter_to_json(&pin->filter, options);
    while (pin->encoded_count < pin->targets.count)
        encode_next_target(pin);

    append_text(text, "{\"targets\":[");
    alloc_check(evbuffer_add_buffer_reference(text, pin->encoded_targets) == 0 ? text : NULL);
    append_text(text, json_object_size(options) ? "]," : "]");
    append_json(text, options, JSON_EMBED);
    append_text(text, "}");
}

static void append_pin(struct evbuffer *text, struct pin *pin)
{
    json_t *unpinned = json_build("{}");

    for (const struct set_key *key = pin->unpinned.newest; key; key = key->older)
        json_put(unpinned, key->bytes, json_true());
    append_text(text, "{\"request\":");
    append_request(text, pin);
    append_text(text, ",");
    append_json(text,
                json_build("{so so sI}", "owner", describe_principal(pin->owner), "except",
                           unpinned, "expires_ns", (json_int_t)pin->expires_ns),
                JSON_EMBED);
    append_text(text, "}");
}

static void append_state(struct evbuffer *text, const struct saved_state *state)
{
    json_t *datasets = json_build("[]");
    const char *separator = "";

    list_for_each (dataset, &state->catalog->datasets, struct dataset, link)
        if (dataset->segment_count)
            json_push(datasets, describe_dataset(dataset));
    append_text(text, "{");
    append_json(text,
                json_build("{si so so}", "format", STATE_FORMAT, "datasets", datasets, "views",
                           describe_views(state->catalog)),
                JSON_EMBED);
    append_text(text, ",\"pins\":[");
    list_for_each (pin, &state->pins->all, struct pin, link) {
        if (pin_is_saved(pin)) {
            append_text(text, separator);
            append_pin(text, pin);
            separator = ",";
        }
    }
    append_text(text, "]}");
}

void state_init(struct saved_state *state, const struct catalog *catalog, struct pins *pins)
{
    *state = (struct saved_state){.catalog = catalog, .pins = pins};
}

static uint64_t current_revision(const struct saved_state *state)
{
    return state->catalog->revision + state->pins->revision;
}

static bool needs_saving(const struct saved_state *state)
{
    return current_revision(state) != state->revision && !state->catalog->stopping &&
           state->catalog->arena->store->save;
}

void state_save(struct saved_state *state)
{
    struct segment_store *store = state->catalog->arena->store;

    double started_at = clock_now();
    struct error error;

    if (!needs_saving(state))
        return;

    struct evbuffer *text = alloc_check(evbuffer_new());
    append_state(text, state);
    const char *bytes = alloc_check(evbuffer_pullup(text, -1));
    int status = store->save(store, bytes, evbuffer_get_length(text), &error);
    evbuffer_free(text);
    state->next_save_at = started_at + (clock_now() - started_at) * SAVE_SPACING;
    if (status < 0) {
        log_warning("%s", error.text);
        state->next_save_at += RETRY_SECONDS;
    } else {
        state->revision = current_revision(state);
    }
}

static struct pin *find_large_new_pin(const struct pins *pins)
{
    list_for_each (pin, &pins->all, struct pin, link)
        if (pin_is_saved(pin) && pin->targets.count - pin->encoded_count > SLICE_ITEMS)
            return pin;
    return NULL;
}

static void encode_one(struct sliced_loop *loop, size_t index)
{
    encode_next_target(container_of(loop, struct saved_state, encoding)->encoded_pin);
}

static void on_encoded(struct sliced_loop *loop)
{
    struct saved_state *state = container_of(loop, struct saved_state, encoding);

    state->is_encoding = false;
    pins_unlock(state->pins);
}

/* The lock keeps the pin from being freed. */
static void on_locked(struct task *task)
{
    struct saved_state *state = container_of(task, struct saved_state, locking);
    struct pin *pin = state->encoded_pin = find_large_new_pin(state->pins);

    sliced_loop_start(&state->encoding, state->catalog->inbox, pin ? pin->targets.count : 0,
                      encode_one, on_encoded);
}

void state_save_if_due(struct saved_state *state)
{
    if (!needs_saving(state) || state->is_encoding || clock_now() < state->next_save_at)
        return;
    if (!find_large_new_pin(state->pins)) {
        state_save(state);
        return;
    }
    state->is_encoding = true;
    state->locking.done = on_locked;
    pins_lock(state->pins, &state->locking);
}
