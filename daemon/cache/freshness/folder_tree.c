#include "daemon/cache/freshness/folder_tree.h"

#include <errno.h>
#include <string.h>

#include "daemon/cache/catalog/name.h"
#include "daemon/common/alloc.h"

const struct source_directory *folder_tree_directory(const struct folder *folder)
{
    bool is_valid = folder && folder->directory.path &&
                    folder->located_at >= folder->principal->catalog->refreshed_at;

    return is_valid ? &folder->directory : NULL;
}

/*
 * Stops at the top of another source. A URL's prefix does not depend on the directories above it,
 * and a mount point is looked up from the top at each check of its parent.
 */
static void distrust_in_source(struct folder *folder, const struct source *source)
{
    if (folder->directory.path && folder->directory.file.source != source)
        return;
    folder_forget_directory(folder);
    list_for_each (name, &folder->names, struct name, in_folder)
        name_distrust(name);
    list_for_each (subfolder, &folder->subfolders, struct folder, in_parent)
        distrust_in_source(subfolder, source);
}

void folder_tree_distrust(struct folder *folder)
{
    distrust_in_source(folder, folder->directory.file.source);
}

static bool is_same_directory(const struct source_directory *known,
                              const struct source_entry *entry)
{
    return known->file.source == entry->file.source &&
           file_id_equal(&known->file.version.id, &entry->file.version.id) &&
           strcmp(known->path, source_entry_client_path(entry)) == 0;
}

static void mark_seen(struct folder *folder, double asked_at)
{
    folder->seen_at = asked_at;
    if (!folder->parent)
        return;
    list_remove(&folder->in_parent);
    list_append(&folder->parent->subfolders, &folder->in_parent);
}

bool folder_tree_observe(struct folder *folder, const struct source_entry *entry, double asked_at,
                         double located_at)
{
    struct source_directory *known = &folder->directory;
    bool was_known = known->path;

    if (source_is_outage(entry->status) || asked_at < folder->seen_at)
        return false;
    mark_seen(folder, asked_at);
    if (entry->status < 0 || entry->kind != SOURCE_DIRECTORY) {
        /* The directories above a source are never found. */
        if (was_known || entry->status != -EXDEV)
            folder_tree_distrust(folder);
        return was_known;
    }

    if (was_known && !is_same_directory(known, entry))
        folder_tree_distrust(folder);

    bool has_changed = was_known && known->file.version.ctime_ns != entry->file.version.ctime_ns;
    if (!known->path) {
        known->path = alloc_string(source_entry_client_path(entry));
        folder->searchable_ctime_ns = 0;
    }
    known->file = entry->file;
    folder->located_at = located_at;
    return has_changed;
}
