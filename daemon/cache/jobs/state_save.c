#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/cache/catalog/cache_segment.h"
#include "daemon/cache/jobs/pin.h"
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

static json_t *describe_dataset(const struct dataset *dataset)
{
    json_t *roots = json_build("[]");
    json_t *segments = json_build("[]");

    for (size_t i = 0; i < dataset->root_count; i++)
        json_push(roots, json_text(dataset->roots[i]));
    list_for_each (segment, &dataset->segments, struct cache_segment, in_dataset)
        json_push(segments, describe_segment(segment));
    return json_build("{so sI sb sb so so}", "name", json_text(dataset->name), "uid",
                      (json_int_t)dataset->owner, "warmed", dataset->warmed, "partial",
                      dataset->is_partial, "roots", roots, "segments", segments);
}

static json_t *describe(const struct cache *cache)
{
    json_t *datasets = json_build("[]");
    json_t *pins = json_build("[]");

    list_for_each (dataset, &cache->datasets, struct dataset, link)
        if (dataset->segment_count)
            json_push(datasets, describe_dataset(dataset));
    list_for_each (pin, &cache->pins, struct pin, link)
        if (!pin->holder && !pin->is_configured)
            json_push(pins, json_build("{so sO sO sI}", "owner", describe_principal(pin->owner),
                                       "request", pin->request, "except", pin->except, "expires_ns",
                                       (json_int_t)pin->expires_ns));
    return json_build("{si so so}", "format", STATE_FORMAT, "datasets", datasets, "pins", pins);
}

void state_save(struct cache *cache)
{
    struct segment_store *store = cache->arena.store;
    double started_at = clock_now();
    struct error error;

    if (!cache->state_changed || cache->stopping || !store->save)
        return;

    json_t *state = describe(cache);
    char *text = alloc_check(json_dumps(state, JSON_COMPACT));
    cache->state_changed = store->save(store, text, strlen(text), &error) < 0;
    free(text);
    json_decref(state);
    cache->state_next_save = started_at + (clock_now() - started_at) * SAVE_SPACING;
    if (cache->state_changed) {
        log_warning("%s", error.text);
        cache->state_next_save += RETRY_SECONDS;
    }
}

void state_save_soon(struct cache *cache)
{
    if (cache->state_changed && clock_now() >= cache->state_next_save)
        state_save(cache);
}
