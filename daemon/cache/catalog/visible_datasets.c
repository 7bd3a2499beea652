#include "daemon/cache/catalog/visible_datasets.h"

#include <assert.h>
#include <stdlib.h>

#include "daemon/cache/catalog/cache_segment.h"
#include "daemon/common/alloc.h"

struct foreign_dataset {
    struct dataset *dataset;
    size_t first_root; /* in the request */
    size_t root_count;
};

/* Otherwise its files may all be directly in its root, and so outside every part of that. */
static bool may_reach_into_parts(const struct dataset *dataset, const struct principal *as)
{
    list_for_each (segment, &dataset->segments, struct cache_segment, in_dataset)
        if (segment->owner == as)
            return true;
    return dataset->warmed;
}

struct string_list visible_dataset_roots(const struct dataset *dataset, const struct principal *as)
{
    struct string_list roots = {0};

    for (size_t i = 0; i < dataset->roots.count; i++) {
        const char *root = dataset->roots.items[i];

        if (principal_has_mounted(as, root))
            mount_view_add_client_paths(as->identity.view, root, &roots);
        else if (may_reach_into_parts(dataset, as))
            mount_view_add_mounted_parts(as->identity.view, root, &roots);
    }
    return roots;
}

/* A name that a user chose may say something about files that the principal has not mounted. */
char *visible_dataset_name(const struct dataset *dataset, const struct principal *as)
{
    bool is_own_name = dataset->tag || !principal_confinement(as);

    for (size_t i = 0; dataset->name[0] != '/' && i < dataset->roots.count; i++)
        is_own_name |= principal_has_mounted(as, dataset->roots.items[i]);
    if (is_own_name)
        return alloc_string(dataset->name);

    char *name =
        dataset->name[0] == '/' ? mount_view_client_path(as->identity.view, dataset->name) : NULL;
    struct string_list roots = visible_dataset_roots(dataset, as);
    if (!name)
        name = alloc_string(roots.count ? roots.items[0] : "");
    string_list_clear(&roots);
    return name;
}

static void add_visible(struct visible_datasets *visible, struct dataset *dataset)
{
    visible->datasets = alloc_grow(visible->datasets, visible->count, sizeof(struct dataset *));
    visible->datasets[visible->count++] = dataset_ref(dataset);
}

static void add_foreign(struct visible_datasets *visible, struct dataset *dataset,
                        const struct string_list *roots)
{
    visible->foreign =
        alloc_grow(visible->foreign, visible->foreign_count, sizeof *visible->foreign);
    visible->foreign[visible->foreign_count++] =
        (struct foreign_dataset){dataset_ref(dataset), visible->roots.count, roots->count};
    for (size_t i = 0; i < roots->count; i++)
        string_list_add(&visible->roots, roots->items[i]);
}

static bool are_roots_readable(struct visible_datasets *visible,
                               const struct foreign_dataset *foreign)
{
    struct string_list checked = {visible->roots.items + foreign->first_root, foreign->root_count};
    struct string_list roots = visible_dataset_roots(foreign->dataset, visible->as);
    /* A warm may have changed its roots while the source was being asked. */
    bool are_readable = string_list_equal(&checked, &roots);

    string_list_clear(&roots);
    for (size_t i = 0; i < checked.count; i++) {
        assert(visible->resolve.entries);
        are_readable &= visible->resolve.entries[foreign->first_root + i].status == 0;
    }
    return are_readable;
}

static void consider(struct visible_datasets *visible, struct dataset *dataset)
{
    struct string_list roots = visible_dataset_roots(dataset, visible->as);
    bool is_mounted = roots.count || !principal_confinement(visible->as);

    if (is_mounted && principal_may_manage(visible->as, dataset->owner))
        add_visible(visible, dataset);
    else if (is_mounted && !dataset->tag)
        add_foreign(visible, dataset, &roots);
    string_list_clear(&roots);
}

static void on_resolved(struct source_resolve *resolve)
{
    struct visible_datasets *visible = container_of(resolve, struct visible_datasets, resolve);

    for (size_t i = 0; i < visible->foreign_count; i++) {
        const struct foreign_dataset *foreign = &visible->foreign[i];

        if (are_roots_readable(visible, foreign))
            add_visible(visible, foreign->dataset);
        dataset_unref(foreign->dataset);
    }
    source_entries_free(resolve->entries, resolve->count);
    string_list_clear(&visible->roots);
    free(visible->foreign);
    visible->done(visible);
}

void visible_datasets_find(struct visible_datasets *visible)
{
    struct catalog *catalog = visible->as->catalog;

    list_for_each (dataset, &catalog->datasets, struct dataset, link)
        if (dataset->totals.files)
            consider(visible, dataset);
    visible->resolve = (struct source_resolve){
        .as = &visible->as->identity,
        .paths = string_list_items(&visible->roots),
        .count = visible->roots.count,
        .timeout = TIMEOUT_SHORT,
        .done = on_resolved,
    };
    if (visible->roots.count)
        sources_resolve(catalog->sources, &visible->resolve);
    else
        on_resolved(&visible->resolve);
}

void visible_datasets_clear(struct visible_datasets *visible)
{
    for (size_t i = 0; i < visible->count; i++)
        dataset_unref(visible->datasets[i]);
    free(visible->datasets);
}
