#include "daemon/cache/catalog/file_scan.h"

static struct file *file_at(struct list *link)
{
    return container_of(link, struct file, link);
}

static void step(struct sliced_loop *loop, size_t index)
{
    struct file_scan *scan = container_of(loop, struct file_scan, loop);
    struct file *file = scan->next;

    if (file == scan->last)
        sliced_loop_break(loop);
    else
        scan->next = file_ref(file_at(file->link.next));
    if (!file_is_dropped(file))
        scan->visit(scan, file);
    file_unref(file);
}

static void finish(struct sliced_loop *loop)
{
    struct file_scan *scan = container_of(loop, struct file_scan, loop);

    file_unref(scan->last);
    scan->done(scan);
}

void file_scan_start(struct file_scan *scan, struct catalog *catalog,
                     void (*visit)(struct file_scan *scan, struct file *file),
                     void (*done)(struct file_scan *scan))
{
    struct list *files = &catalog->allocated_files;

    *scan = (struct file_scan){.visit = visit, .done = done};
    if (!list_is_empty(files)) {
        scan->next = file_ref(file_at(files->next));
        scan->last = file_ref(file_at(files->previous));
    }
    sliced_loop_start(&scan->loop, catalog->inbox, scan->last ? SIZE_MAX : 0, step, finish);
}
