#include "daemon/cache/catalog/dataset.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/catalog/client.h"
#include "daemon/common/alloc.h"

enum {
    MAX_ROOTS = 64, /* past this, their common directory stands for them */
    /*
     * Each dataset has segments of its own, so one directory per clip must not mean one dataset
     * per clip. For each this many that a user has, a new one takes in one more level.
     */
    DATASETS_PER_LEVEL = 128,
};

static uint32_t least_used_mark(const struct cache *cache)
{
    size_t users[REPORT_MARKS] = {0};
    uint32_t best = 0;

    list_for_each (dataset, &cache->datasets, struct dataset, link)
        users[dataset->mark]++;
    for (uint32_t mark = 1; mark < REPORT_MARKS; mark++)
        if (users[mark] < users[best] ||
            (users[mark] == users[best] && cache->mark_used_at[mark] < cache->mark_used_at[best]))
            best = mark;
    return best;
}

static void append_root(struct dataset *dataset, const char *path)
{
    dataset->roots = alloc_grow(dataset->roots, dataset->root_count, sizeof(char *));
    dataset->roots[dataset->root_count++] = alloc_string(path);
}

static void keep_roots(struct dataset *dataset, size_t count)
{
    while (dataset->root_count > count)
        free(dataset->roots[--dataset->root_count]);
}

struct dataset *dataset_named(struct cache *cache, const char *name, uid_t owner)
{
    list_for_each (known, &cache->datasets, struct dataset, link)
        if (known->owner == owner && strcmp(known->name, name) == 0)
            return dataset_ref(known);

    struct dataset *dataset = alloc_one(struct dataset);
    dataset->cache = cache;
    dataset->references = 1;
    dataset->name = alloc_string(name);
    dataset->owner = owner;
    dataset->id = ++cache->last_dataset_id;
    dataset->mark = least_used_mark(cache);
    if (name[0] == '/')
        append_root(dataset, name);
    list_init(&dataset->files);
    list_init(&dataset->segments);
    list_append(&cache->datasets, &dataset->link);
    dataset_touch(dataset);
    return dataset;
}

/* The length of the longest root that `path` is under, or 0. */
static size_t coverage(const struct dataset *dataset, const char *path)
{
    size_t best = 0;

    for (size_t i = 0; i < dataset->root_count; i++)
        if (path_is_under(path, dataset->roots[i]))
            best = MAX(best, strlen(dataset->roots[i]));
    return best;
}

struct dataset *dataset_for(struct cache *cache, const char *path, bool is_directory, uid_t owner)
{
    struct dataset *best = NULL;
    size_t best_coverage = 0;
    size_t owned = 0;

    list_for_each (dataset, &cache->datasets, struct dataset, link) {
        size_t covered = dataset->owner == owner && dataset->warmed ? coverage(dataset, path) : 0;

        owned += dataset->owner == owner;
        if (covered > best_coverage) {
            best = dataset;
            best_coverage = covered;
        }
    }
    if (best)
        return dataset_ref(best);

    char *directory = alloc_string(path);
    for (size_t levels = !is_directory + owned / DATASETS_PER_LEVEL; levels; levels--)
        directory[path_parent_length(directory)] = '\0';
    best = dataset_named(cache, directory, owner);
    free(directory);
    return best;
}

struct dataset *dataset_ref(struct dataset *dataset)
{
    dataset->references++;
    return dataset;
}

void dataset_unref(struct dataset *dataset)
{
    if (!dataset || --dataset->references)
        return;
    assert(memcmp(&dataset->totals, &(struct file_totals){0}, sizeof dataset->totals) == 0);
    list_remove(&dataset->link);
    keep_roots(dataset, 0);
    free(dataset->roots);
    free(dataset->name);
    free(dataset);
}

void dataset_add_root(struct dataset *dataset, const char *path)
{
    if (!dataset->warmed)
        keep_roots(dataset, 0);
    dataset->warmed = true;
    if (coverage(dataset, path))
        return;
    append_root(dataset, path);
    dataset->cache->state_changed = true;
    if (dataset->root_count <= MAX_ROOTS)
        return;

    char *common = dataset->roots[0];
    for (size_t i = 1; i < dataset->root_count; i++)
        while (!path_is_under(dataset->roots[i], common))
            common[path_parent_length(common)] = '\0';
    keep_roots(dataset, 1);
    dataset->is_partial = true;
}

void dataset_touch(struct dataset *dataset)
{
    dataset->cache->mark_used_at[dataset->mark] = clock_now();
}

double dataset_idle_seconds(const struct dataset *dataset)
{
    return dataset->jobs ? 0 : clock_now() - dataset->cache->mark_used_at[dataset->mark];
}

bool dataset_is_in_use(const struct dataset *dataset, double seconds)
{
    return dataset->jobs || clients_are_reading(dataset->cache, dataset->mark, seconds);
}
