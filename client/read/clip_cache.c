/*
 * A clip leads to a name, that to a slot of the index, and that to a record and a table. In a large
 * dataset each is a cache miss. So each step is taken for a group of windows before the next step,
 * and their misses overlap.
 */
#include "client/read/clip_cache.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/kernels/kernel.h"
#include "proto/segment.h"

enum {
    MOST_ENTRIES = 1 << 16, /* each worker process has its own */
    GROUP = 64,
    TABLE_START = 192, /* bytes: all of a .npy file's table */
};

/* One array_spec in one record. */
struct entry {
    uint64_t location; /* 0 if the entry is unused */
    int64_t array;
    struct flat_array columns[]; /* each `data` is an offset from contents_of() the mapping */
};

/*
 * A thread that finds it busy does without, so nobody waits, and a fork at any moment is safe.
 * Every entry is of one daemon, and has the dtypes and the shapes of rows that `kinds` gives.
 */
struct clip_cache {
    atomic_flag busy;
    uint64_t instance;
    struct view *kinds; /* for each column; a dtype is owned, and NULL until the first entry */
    size_t column_count;
    char *entries;
    size_t entry_mask;
};

/* One batch, and the references that keep its segments mapped. */
struct lookup {
    const struct clips *clips;
    const struct gather *gather;
    struct call *call;
    struct gather_window *windows;
    struct flat_array *arrays; /* for each window, one for each column */
    struct place *places;
    size_t place_count;
};

struct clip_cache *clip_cache_new(void)
{
    return calloc(1, sizeof(struct clip_cache));
}

static void forget(struct clip_cache *cache)
{
    for (size_t i = 0; i < cache->column_count; i++)
        free((void *)cache->kinds[i].dtype);
    free(cache->kinds);
    free(cache->entries);
    cache->kinds = NULL;
    cache->entries = NULL;
    cache->column_count = 0;
    cache->instance = 0;
}

void clip_cache_free(struct clip_cache *cache)
{
    /* After a fork it may be busy for ever, and half changed. */
    if (cache && !atomic_flag_test_and_set(&cache->busy))
        forget(cache);
    free(cache);
}

static size_t entry_size(size_t column_count)
{
    return sizeof(struct entry) + column_count * sizeof(struct flat_array);
}

/* Most datasets have one file or one array_spec, and then no two clips want the same entry. */
static struct entry *entry_of(const struct clip_cache *cache, const struct clip *clip)
{
    size_t number = (size_t)(clip->file + clip->array) & cache->entry_mask;

    return (struct entry *)(cache->entries + number * entry_size(cache->column_count));
}

/* Empties the cache if its entries cannot join this batch. */
static bool prepare(struct clip_cache *cache, const struct lookup *lookup)
{
    const struct gather *gather = lookup->gather;
    bool fits = cache->column_count == gather->column_count;

    assert(gather->column_count > 0);
    for (size_t i = 0; i < gather->column_count && fits; i++)
        fits = !cache->kinds[i].dtype ||
               gather_check_rows(&gather->columns[i], &cache->kinds[i], &lookup->call->error) == 0;
    if (fits)
        return true;

    size_t count = 1;
    while (count < MIN(lookup->clips->name_count + lookup->clips->array_count - 1, MOST_ENTRIES))
        count *= 2;
    forget(cache);
    cache->entry_mask = count - 1;
    cache->entries = calloc(count, entry_size(gather->column_count));
    cache->kinds = calloc(gather->column_count, sizeof *cache->kinds);
    if (cache->entries && cache->kinds)
        cache->column_count = gather->column_count;
    return cache->column_count;
}

static const char *contents_of(const struct mapping *mapping)
{
    return mapping->bytes ? mapping->bytes : mapping->base;
}

/* The first array that is seen in a column decides its kind. */
static bool is_of_kind(struct view *kind, const struct view *view)
{
    if (!kind->dtype) {
        *kind = *view;
        kind->dtype = strdup(view->dtype);
    }
    return kind->dtype && strcmp(kind->dtype, view->dtype) == 0;
}

static bool fill(struct entry *entry, const struct lookup *lookup, const struct clip *clip,
                 const struct place *place)
{
    const struct gather *gather = lookup->gather;
    struct file file = {.name = &lookup->clips->names[clip->file], .place = *place};
    struct view view;

    entry->location = 0;
    file_attach_mapping(&file);
    for (size_t i = 0; i < gather->column_count; i++) {
        struct flat_array *array = &entry->columns[i];

        if (gather_view(&file, &lookup->clips->arrays[clip->array], i, &view, lookup->call) < 0 ||
            gather_check_rows(&gather->columns[i], &view, &lookup->call->error) < 0 ||
            !is_of_kind(&lookup->clips->cache->kinds[i], &view) ||
            (view.in_table && place->mapping->bytes) || !gather_flatten(&view, array))
            return false;
        array->data = (uintptr_t)(view_data(&view, &file) - contents_of(place->mapping));
        if (array->rows != entry->columns[0].rows)
            return false;
    }
    entry->location = place->location;
    entry->array = clip->array;
    return true;
}

static bool matches(const struct entry *entry, const struct clip *clip, const struct place *place)
{
    return entry->location == place->location && entry->array == clip->array;
}

static bool find_arrays(const struct lookup *lookup, const struct clip *clip,
                        const struct place *place, struct flat_array *arrays)
{
    const struct clip_cache *cache = lookup->clips->cache;
    struct entry *entry = entry_of(cache, clip);

    if (!matches(entry, clip, place) && !fill(entry, lookup, clip, place))
        return false;
    if (clip->rows >= 0 && clip->first + clip->rows > entry->columns[0].rows)
        return false;
    mapping_touch(place->mapping, 0);
    for (size_t i = 0; i < cache->column_count; i++) {
        arrays[i] = entry->columns[i];
        arrays[i].data += (uintptr_t)contents_of(place->mapping);
        if (clip->rows >= 0) {
            arrays[i].data += (uintptr_t)(clip->first * arrays[i].row_stride);
            arrays[i].rows = clip->rows;
        }
    }
    return true;
}

static void prefetch_tables(const struct place **places, size_t count)
{
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch(&file_record_at(places[i])->table_offset);
    for (size_t i = 0; i < count; i++)
        kernel_prefetch(places[i]->mapping->base + file_record_at(places[i])->table_offset,
                        TABLE_START);
}

/* A group of windows whose clips have rows. */
struct group {
    size_t count;
    size_t windows[GROUP];
    const struct clip *clips[GROUP];
};

static bool find_group(struct lookup *lookup, const struct group *group)
{
    struct clip_cache *cache = lookup->clips->cache;
    struct place *places = lookup->places + lookup->place_count;
    const struct place *unknown[GROUP];
    struct path_hash hashes[GROUP];
    size_t unknown_count = 0;

    if (!group->count)
        return true;
    for (size_t i = 0; i < group->count; i++) {
        kernel_prefetch((const char *)entry_of(cache, group->clips[i]),
                        (int64_t)entry_size(cache->column_count));
        hashes[i] = lookup->clips->names[group->clips[i]->file].hash;
    }
    mapping_table_find(hashes, places, group->count, false);
    lookup->place_count += group->count;

    for (size_t i = 0; i < group->count; i++) {
        if (!places[i].mapping)
            return false;
        if (!matches(entry_of(cache, group->clips[i]), group->clips[i], &places[i]))
            unknown[unknown_count++] = &places[i];
    }
    if (cache->instance && cache->instance != places->instance) {
        forget(cache);
        return false;
    }
    cache->instance = places->instance;
    prefetch_tables(unknown, unknown_count);

    for (size_t i = 0; i < group->count; i++) {
        struct flat_array *arrays = lookup->arrays + group->windows[i] * cache->column_count;

        if (!find_arrays(lookup, group->clips[i], &places[i], arrays))
            return false;
        lookup->windows[group->windows[i]].flat = arrays;
    }
    return true;
}

static bool find_windows(struct lookup *lookup, const struct clip_choice *choice,
                         const int64_t *start)
{
    for (size_t next = 0; next < choice->count;) {
        struct group group;

        for (group.count = 0; next < choice->count && group.count < GROUP; next++) {
            const struct clip *clip = clips_at(lookup->clips, choice->index[next]);

            if (!clip)
                return false;
            lookup->windows[next] = (struct gather_window){.start = start[next]};
            if (clip->rows) {
                group.windows[group.count] = next;
                group.clips[group.count++] = clip;
            }
        }
        if (!find_group(lookup, &group))
            return false;
    }
    return true;
}

bool clip_cache_gather(const struct clips *clips, const struct clip_choice *choice,
                       const int64_t *start, struct gather *gather, struct call *call)
{
    struct clip_cache *cache = clips->cache;

    if (!choice->count || choice->held_count || !gather_takes_flat_arrays(gather) ||
        atomic_flag_test_and_set_explicit(&cache->busy, memory_order_acquire))
        return false;

    struct lookup lookup = {
        .clips = clips,
        .gather = gather,
        .call = call,
        .windows = reallocarray(NULL, choice->count, sizeof *lookup.windows),
        .arrays = reallocarray(NULL, choice->count, gather->column_count * sizeof *lookup.arrays),
        .places = reallocarray(NULL, choice->count, sizeof *lookup.places),
    };
    bool found = lookup.windows && lookup.arrays && lookup.places && prepare(cache, &lookup) &&
                 find_windows(&lookup, choice, start);
    atomic_flag_clear_explicit(&cache->busy, memory_order_release);

    bool gathered = found && gather_run(gather, lookup.windows, choice->count, call) == 0;
    for (size_t i = 0; i < lookup.place_count; i++)
        if (!lookup.places[i].is_borrowed)
            mapping_release(lookup.places[i].mapping);
    free(lookup.places);
    free(lookup.arrays);
    free(lookup.windows);
    call->subject = NULL;
    return gathered;
}
