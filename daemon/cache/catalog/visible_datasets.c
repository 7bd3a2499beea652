#include "daemon/cache/catalog/visible_datasets.h"

#include <assert.h>
#include <stdlib.h>

#include "daemon/common/alloc.h"

struct foreign_dataset {
    struct dataset *dataset;
    size_t first_root; /* in the request */
    size_t root_count;
};

static void add_visible(struct visible_datasets *visible, struct dataset *dataset)
{
    visible->datasets = alloc_grow(visible->datasets, visible->count, sizeof(struct dataset *));
    visible->datasets[visible->count++] = dataset_ref(dataset);
}

static void add_foreign(struct visible_datasets *visible, struct dataset *dataset)
{
    visible->foreign =
        alloc_grow(visible->foreign, visible->foreign_count, sizeof *visible->foreign);
    visible->foreign[visible->foreign_count++] =
        (struct foreign_dataset){dataset_ref(dataset), visible->roots.count, dataset->roots.count};
    for (size_t i = 0; i < dataset->roots.count; i++)
        string_list_add(&visible->roots, dataset->roots.items[i]);
}

static bool are_roots_readable(struct visible_datasets *visible,
                               const struct foreign_dataset *foreign)
{
    struct string_list checked = {visible->roots.items + foreign->first_root, foreign->root_count};

    /* A warm may have changed its roots while the source was being asked. */
    if (!string_list_equal(&checked, &foreign->dataset->roots))
        return false;
    for (size_t i = 0; i < checked.count; i++) {
        assert(visible->resolve.entries);
        struct source_entry *entry = &visible->resolve.entries[foreign->first_root + i];
        principal_check_mounts(visible->as, checked.items[i], entry);
        if (entry->status < 0)
            return false;
    }
    return true;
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

    list_for_each (dataset, &catalog->datasets, struct dataset, link) {
        if (!dataset->totals.files)
            continue;
        if (principal_may_manage(visible->as, dataset->owner))
            add_visible(visible, dataset);
        else if (!dataset->tag)
            add_foreign(visible, dataset);
    }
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
