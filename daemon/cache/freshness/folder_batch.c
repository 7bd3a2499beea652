#include "daemon/cache/freshness/folder_batch.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/freshness/folder_check.h"
#include "daemon/common/alloc.h"

enum { MAX_NAMES = 1024 };

bool folder_batch_is_full(const struct folder_batch *batch)
{
    return batch->name_count >= MAX_NAMES;
}

bool folder_batch_add(struct folder_batch *batch, struct folder *folder)
{
    bool is_large = folder_check_would_list(folder);

    if (batch->count && (is_large || folder_batch_is_full(batch) ||
                         folder->principal != batch->folders[0]->principal))
        return false;
    batch->folders = alloc_grow(batch->folders, batch->count, sizeof(struct folder *));
    batch->folders[batch->count++] = folder_ref(folder);
    batch->name_count += is_large ? MAX_NAMES : folder->name_count;
    return true;
}

static void release_folders(struct folder_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        folder_unref(batch->folders[i]);
    free(batch->folders);
}

static void on_resolved(struct source_resolve *resolve)
{
    struct folder_batch *batch = container_of(resolve, struct folder_batch, resolve);

    for (size_t i = 0; i < resolve->count; i++) {
        if (source_is_outage(resolve->entries[i].status))
            batch->check.status = -EHOSTDOWN;
        name_relearn(batch->folders[0]->principal, batch->paths.items[i], &resolve->entries[i],
                     batch->asked_at);
    }
    source_entries_free(resolve->entries, resolve->count);
    string_list_clear(&batch->paths);
    release_folders(batch);
    batch->check.done(&batch->check);
}

void folder_batch_start(struct folder_batch *batch, struct sweeps *sweeps, double timeout)
{
    if (batch->count == 1) {
        sweep_folder(sweeps, batch->folders[0], timeout, &batch->check);
        release_folders(batch);
        return;
    }
    for (size_t i = 0; i < batch->count; i++)
        list_for_each (name, &batch->folders[i]->names, struct name, in_folder)
            string_list_add(&batch->paths, name->path);
    batch->asked_at = clock_now();
    batch->resolve = (struct source_resolve){
        .as = &batch->folders[0]->principal->identity,
        .paths = string_list_items(&batch->paths),
        .count = batch->paths.count,
        .timeout = timeout,
        .done = on_resolved,
    };
    sources_resolve(sweeps->catalog->sources, &batch->resolve);
}
