#include "daemon/cache/jobs/result_list.h"

#include "daemon/cache/catalog/result.h"
#include "daemon/disk/disk.h"

static void visit_file(struct file_scan *scan, struct file *file)
{
    struct result_list *list = container_of(scan, struct result_list, scan);
    struct result_path path;

    if (!file->result || !file->segment ||
        !principal_may_manage(list->selection->as, file->result->uid) ||
        !selection_match_file(list->selection, file) || !result_path_parse(file->path, &path))
        return;
    list->found(list, &(struct listed_result){&path, file_size(file), true, file->pins > 0});
}

static void visit_copy(void *context, const struct file_version *version, const char *stored_path)
{
    struct result_list *list = context;
    const struct principal *as = list->selection->as;
    struct result_path path;

    if (!result_path_parse(stored_path, &path) || !result_id_is_valid(&version->id) ||
        !principal_may_manage(as, result_id_uid(&version->id)))
        return;

    const struct file *file = file_find(as->catalog, &version->id);
    if (!(file && file->segment) && selection_match_copy(list->selection, stored_path))
        list->found(list, &(struct listed_result){&path, version->size, false, file && file->pins});
}

static void on_scanned(struct file_scan *scan)
{
    struct result_list *list = container_of(scan, struct result_list, scan);

    disk_visit(list->selection->as->catalog->disk, visit_copy, list);
    list->done(list);
}

void result_list_start(struct result_list *list)
{
    file_scan_start(&list->scan, list->selection->as->catalog, visit_file, on_scanned);
}
