#include "daemon/cache/catalog/folder.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"

static struct folder *find(const struct principal *principal, const char *path, size_t length)
{
    uint64_t hash = principal_hash_path(principal, path, length);

    for (struct map_link *at = map_first(&principal->catalog->folders, hash); at;
         at = map_next(at)) {
        struct folder *folder = container_of(at, struct folder, by_path);

        if (folder->principal == principal && strncmp(folder->path, path, length) == 0 &&
            !folder->path[length])
            return folder;
    }
    return NULL;
}

struct folder *folder_find(const struct principal *principal, const char *path)
{
    return find(principal, path, strlen(path));
}

struct folder *folder_of_path(struct principal *principal, const char *path)
{
    size_t length = path_parent_length(path);
    struct folder *known = find(principal, path, length);

    if (known)
        return folder_ref(known);

    struct folder *folder = alloc_zeroed(1, sizeof *folder + length + 1);
    memcpy(folder->path, path, length);
    folder->principal = principal_ref(principal);
    folder->references = 1;
    list_init(&folder->names);
    list_init(&folder->subfolders);
    list_init(&folder->in_parent);
    list_init(&folder->in_sweep);
    list_append(&principal->folders, &folder->in_principal);
    map_insert(&principal->catalog->folders, &folder->by_path,
               principal_hash_path(principal, path, length));
    return folder;
}

struct folder *folder_ref(struct folder *folder)
{
    folder->references++;
    return folder;
}

void folder_unref(struct folder *folder)
{
    if (--folder->references)
        return;
    map_remove(&folder->principal->catalog->folders, &folder->by_path);
    folder_unlink(folder);
    list_remove(&folder->in_sweep);
    list_remove(&folder->in_principal);
    principal_unref(folder->principal);
    free(folder);
}

void folder_link_to_parent(struct folder *folder)
{
    if (!folder->path[1])
        return;
    folder->parent = folder_of_path(folder->principal, folder->path);
    folder->parent->subfolder_count++;
    folder->seen_at = 0;
    list_append(folder->parent->subfolders.next, &folder->in_parent);
}

void folder_unlink(struct folder *folder)
{
    struct folder *parent = folder->parent;

    folder_forget_directory(folder);
    if (!parent)
        return;
    folder->parent = NULL;
    parent->subfolder_count--;
    list_remove(&folder->in_parent);
    folder_unref(parent);
}

void folder_forget_directory(struct folder *folder)
{
    free(folder->directory.path);
    folder->directory = (struct source_directory){0};
}

void folder_note_listing(const struct principal *principal, const char *path, size_t count)
{
    struct folder *folder = folder_find(principal, path);

    if (folder)
        folder->listed_count = count;
}
