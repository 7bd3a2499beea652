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
                      (json_int_t)principal->view);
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
        json_push(segments, describe_segment(segment));
    return json_build("{so sI sb sb so so}", "name", json_path(dataset->name), "uid",
                      (json_int_t)dataset->owner, "warmed", dataset->warmed, "partial",
                      dataset->is_partial, "roots", describe_paths(&dataset->roots), "segments",
                      segments);
}

static json_t *describe_pin(const struct pin *pin)
{
    json_t *request = json_build("{so}", "targets", describe_paths(&pin->targets));
    json_t *unpinned = json_build("{}");

    if (pin->name)
        json_put(request, "name", json_text(pin->name));
    filter_to_json(&pin->filter, request);
    for (const struct set_key *key = pin->unpinned.newest; key; key = key->older)
        json_put(unpinned, key->bytes, json_true());
    return json_build("{so so so sI}", "owner", describe_principal(pin->owner), "request", request,
                      "except", unpinned, "expires_ns", (json_int_t)pin->expires_ns);
}

static json_t *describe(const struct saved_state *state)
{
    json_t *datasets = json_build("[]");
    json_t *pins = json_build("[]");

    list_for_each (dataset, &state->catalog->datasets, struct dataset, link)
        if (dataset->segment_count)
            json_push(datasets, describe_dataset(dataset));
    list_for_each (pin, &state->pins->all, struct pin, link)
        if (pin_is_saved(pin))
            json_push(pins, describe_pin(pin));
    return json_build("{si so so}", "format", STATE_FORMAT, "datasets", datasets, "pins", pins);
}

void state_init(struct saved_state *state, const struct catalog *catalog, const struct pins *pins)
{
    *state = (struct saved_state){.catalog = catalog, .pins = pins};
}

void state_save(struct saved_state *state)
{
    struct segment_store *store = state->catalog->arena->store;
    uint64_t revision = state->catalog->revision + state->pins->revision;
    double started_at = clock_now();
    struct error error;

    if (revision == state->revision || state->catalog->stopping || !store->save)
        return;

    json_t *document = describe(state);
    char *text = alloc_check(json_dumps(document, JSON_COMPACT));
    int status = store->save(store, text, strlen(text), &error);
    free(text);
    json_decref(document);
    state->next_save_at = started_at + (clock_now() - started_at) * SAVE_SPACING;
    if (status < 0) {
        log_warning("%s", error.text);
        state->next_save_at += RETRY_SECONDS;
    } else {
        state->revision = revision;
    }
}

void state_save_if_due(struct saved_state *state)
{
    if (clock_now() >= state->next_save_at)
        state_save(state);
}
