#include "daemon/cache/catalog/dataset.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/catalog/client.h"
#include "daemon/cache/catalog/result.h"
#include "daemon/common/alloc.h"
#include "proto/result_name.h"

enum {
    MAX_ROOTS = 64, /* more are replaced by the directory that they have in common */
    /*
     * Each dataset has segments of its own, so a directory for each clip must not become a dataset
     * for each clip. When a user has this many datasets, a new one is named after the directory one
     * level higher. At twice this many it is two levels higher, and so on.
     */
    DATASETS_PER_LEVEL = 128,
    MAX_RESULT_DATASETS = 1024, /* for one user; further results join the newest */
    RESULTS_IN_USE_SECONDS = 30,
};

static uint32_t least_used_mark(const struct catalog *catalog)
{
    size_t users[REPORT_MARKS] = {0};
    uint32_t best = 0;

    list_for_each (dataset, &catalog->datasets, struct dataset, link)
        users[dataset->mark]++;
    for (uint32_t mark = 1; mark < REPORT_MARKS; mark++)
        if (users[mark] < users[best] ||
            (users[mark] == users[best] &&
             catalog->mark_used_at[mark] < catalog->mark_used_at[best]))
            best = mark;
    return best;
}

static struct dataset *dataset_new(struct catalog *catalog, const char *name, size_t length,
                                   uid_t owner)
{
    struct dataset *dataset = alloc_one(struct dataset);

    dataset->catalog = catalog;
    dataset->references = 1;
    dataset->name = alloc_printf("%.*s", (int)length, name);
    dataset->owner = owner;
    dataset->id = ++catalog->last_dataset_id;
    dataset->mark = least_used_mark(catalog);
    list_init(&dataset->files);
    list_init(&dataset->segments);
    list_append(&catalog->datasets, &dataset->link);
    dataset_touch(dataset);
    return dataset;
}

struct dataset *dataset_named(struct catalog *catalog, const char *name, uid_t owner)
{
    list_for_each (known, &catalog->datasets, struct dataset, link)
        if (!known->tag && known->owner == owner && strcmp(known->name, name) == 0)
            return dataset_ref(known);

    struct dataset *dataset = dataset_new(catalog, name, strlen(name), owner);
    if (name[0] == '/')
        string_list_add(&dataset->roots, name);
    return dataset;
}

struct dataset *dataset_new_for_results(struct catalog *catalog, const char *tag, uid_t owner)
{
    struct dataset *dataset = dataset_new(catalog, tag, result_tag_name_length(tag), owner);

    dataset->tag = alloc_string(tag);
    return dataset;
}

/*
 * A dataset does not evict its own files. So an edited decoder gets a new dataset, which can evict
 * the results of the old code. But each clip may have its own digest, from its own bound arguments.
 * So a new digest joins a dataset of the same name that is in use.
 */
struct dataset *dataset_for_results(const struct dataset *sources, const char *tag, uid_t owner)
{
    struct dataset *in_use = NULL;
    struct dataset *newest = NULL;
    size_t owned = 0;

    list_for_each (known, &sources->catalog->datasets, struct dataset, link) {
        if (!known->tag || known->owner != owner)
            continue;
        owned++;
        newest = known;
        if (!result_tag_has_name(tag, known->name) ||
            !string_list_equal(&known->roots, &sources->roots))
            continue;
        if (strcmp(known->tag, tag) == 0)
            return dataset_ref(known);
        if (dataset_is_in_use(known, RESULTS_IN_USE_SECONDS))
            in_use = known;
    }
    if (in_use || owned >= MAX_RESULT_DATASETS)
        return dataset_ref(in_use ? in_use : newest);

    struct dataset *dataset = dataset_new_for_results(sources->catalog, tag, owner);
    for (size_t i = 0; i < sources->roots.count; i++)
        string_list_add(&dataset->roots, sources->roots.items[i]);
    return dataset;
}

/* The length of the longest root that `path` is under, or 0. */
static size_t coverage(const struct dataset *dataset, const char *path)
{
    size_t best = 0;

    for (size_t i = 0; i < dataset->roots.count; i++)
        if (path_is_under(path, dataset->roots.items[i]))
            best = MAX(best, strlen(dataset->roots.items[i]));
    return best;
}

struct dataset *dataset_for(struct catalog *catalog, const char *path, bool is_directory,
                            uid_t owner)
{
    struct dataset *best = NULL;
    size_t best_coverage = 0;
    size_t owned = 0;

    list_for_each (dataset, &catalog->datasets, struct dataset, link) {
        size_t covered = dataset->owner == owner && dataset->warmed ? coverage(dataset, path) : 0;

        owned += dataset->owner == owner && !dataset->tag;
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
    best = dataset_named(catalog, directory, owner);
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
    string_list_clear(&dataset->roots);
    free(dataset->name);
    free(dataset->tag);
    free(dataset);
}

void dataset_add_root(struct dataset *dataset, const char *path)
{
    if (!dataset->warmed)
        string_list_truncate(&dataset->roots, 0);
    dataset->warmed = true;
    if (coverage(dataset, path))
        return;
    string_list_add(&dataset->roots, path);
    dataset->catalog->revision++;
    if (dataset->roots.count <= MAX_ROOTS)
        return;

    char *common = dataset->roots.items[0];
    for (size_t i = 1; i < dataset->roots.count; i++)
        while (!path_is_under(dataset->roots.items[i], common))
            common[path_parent_length(common)] = '\0';
    string_list_truncate(&dataset->roots, 1);
    dataset->is_partial = true;
}

void dataset_begin_warm(struct dataset *dataset, double began_at)
{
    dataset_ref(dataset);
    dataset->jobs++;
    dataset->warm_began_at = began_at;
}

void dataset_end_warm(struct dataset *dataset)
{
    dataset->jobs--;
    dataset_touch(dataset);
    dataset_unref(dataset);
}

void dataset_touch(struct dataset *dataset)
{
    dataset->catalog->mark_used_at[dataset->mark] = clock_now();
}

double dataset_idle_seconds(const struct dataset *dataset)
{
    return dataset->jobs ? 0 : clock_now() - dataset->catalog->mark_used_at[dataset->mark];
}

double dataset_unneeded_seconds(const struct dataset *dataset)
{
    double seconds = dataset_idle_seconds(dataset);

    if (!dataset->totals.decoded_files)
        return seconds;
    list_for_each (other, &dataset->catalog->datasets, struct dataset, link) {
        const struct file *file = list_first(&other->files, struct file, in_dataset);

        if (file && file->result && file->result->source->dataset == dataset)
            seconds = MIN(seconds, dataset_idle_seconds(other));
    }
    return seconds;
}

bool dataset_is_in_use(const struct dataset *dataset, double seconds)
{
    return dataset->jobs || clients_are_reading(dataset->catalog, dataset->mark, seconds);
}
