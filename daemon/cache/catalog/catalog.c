#include "daemon/cache/catalog/catalog.h"

#include "daemon/base/sliced_loop.h"
#include "daemon/cache/catalog/file.h"

static const double FORGET_SECONDS = 3600;

void catalog_init(struct catalog *catalog)
{
    list_init(&catalog->principals);
    list_init(&catalog->clients);
    list_init(&catalog->datasets);
    list_init(&catalog->allocated_files);
    list_init(&catalog->tables.by_use);
    catalog->started_at = clock_now();
}

void catalog_begin_refresh(struct catalog *catalog)
{
    catalog->refreshed_at = clock_now();
}

static void drop_slice(struct dataset *dataset)
{
    dataset_ref(dataset);
    for (int i = 0; i < SLICE_ITEMS && !list_is_empty(&dataset->files); i++)
        file_drop(list_first(&dataset->files, struct file, in_dataset));
    dataset_unref(dataset);
}

void catalog_forget_idle(struct catalog *catalog)
{
    list_for_each (dataset, &catalog->datasets, struct dataset, link) {
        if (!dataset->segment_count && !dataset->totals.pinned_files &&
            !dataset->totals.decoded_files && dataset_idle_seconds(dataset) >= FORGET_SECONDS) {
            drop_slice(dataset);
            return;
        }
    }
}

void catalog_drop_files(struct catalog *catalog)
{
    /* Results go first, because dropping a source would free files that the loop has not reached.
     */
    list_for_each (file, &catalog->allocated_files, struct file, link)
        if (file->result)
            file_drop(file);
    list_for_each (file, &catalog->allocated_files, struct file, link)
        file_drop(file);
}

void catalog_stop(struct catalog *catalog)
{
    catalog->stopping = true;
    catalog_drop_files(catalog);
}
