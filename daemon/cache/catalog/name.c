#include "daemon/cache/catalog/name.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/catalog/cache_segment.h"
#include "daemon/cache/fill/share.h"
#include "daemon/cache/freshness/sweep.h"
#include "daemon/common/alloc.h"

static uint64_t hash_for(const struct principal *principal, const char *path, size_t length)
{
    return map_hash(path, length, (uintptr_t)principal);
}

static struct folder *find_folder(const struct principal *principal, const char *path,
                                  size_t length)
{
    uint64_t hash = hash_for(principal, path, length);

    for (struct map_link *at = map_first(&principal->cache->folders, hash); at; at = map_next(at)) {
        struct folder *folder = container_of(at, struct folder, by_path);

        if (folder->principal == principal && strncmp(folder->path, path, length) == 0 &&
            !folder->path[length])
            return folder;
    }
    return NULL;
}

struct folder *folder_find(const struct principal *principal, const char *path)
{
    return find_folder(principal, path, strlen(path));
}

void folder_note_listing(const struct principal *principal, const char *path, size_t count)
{
    struct folder *folder = folder_find(principal, path);

    if (folder)
        folder->listed_count = count;
}

/* The folder that `path` is in. Returns a new reference. */
static struct folder *folder_get(struct principal *principal, const char *path)
{
    size_t length = path_parent_length(path);
    struct folder *known = find_folder(principal, path, length);

    if (known)
        return folder_ref(known);

    struct folder *folder = alloc_zeroed(1, sizeof *folder + length + 1);
    memcpy(folder->path, path, length);
    folder->principal = principal_ref(principal);
    folder->references = 1;
    list_init(&folder->names);
    list_init(&folder->in_sweep);
    list_append(&principal->folders, &folder->in_principal);
    map_insert(&principal->cache->folders, &folder->by_path, hash_for(principal, path, length));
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
    map_remove(&folder->principal->cache->folders, &folder->by_path);
    list_remove(&folder->in_sweep);
    list_remove(&folder->in_principal);
    principal_unref(folder->principal);
    free(folder);
}

struct name *name_find(const struct principal *principal, const char *path)
{
    uint64_t hash = hash_for(principal, path, strlen(path));

    for (struct map_link *at = map_first(&principal->cache->names, hash); at; at = map_next(at)) {
        struct name *name = container_of(at, struct name, by_path);

        if (name->folder->principal == principal && strcmp(name->path, path) == 0)
            return name;
    }
    return NULL;
}

struct name *name_new(struct principal *principal, const char *path, struct file *file)
{
    size_t length = strlen(path);
    struct name *name = alloc_zeroed(1, sizeof *name + length + 1);

    memcpy(name->path, path, length + 1);
    name->folder = folder_get(principal, path);
    name->folder->name_count++;
    name->file = file;
    /* At the front, as the least checked. */
    list_append(name->folder->names.next, &name->in_folder);
    list_append(&file->names, &name->in_file);
    map_insert(&principal->cache->names, &name->by_path, hash_for(principal, path, length));
    return name;
}

void name_free(struct name *name)
{
    struct folder *folder = name->folder;

    index_set(&folder->principal->index, name->path, 0);
    map_remove(&folder->principal->cache->names, &name->by_path);
    list_remove(&name->in_file);
    list_remove(&name->in_folder);
    folder->name_count--;
    free(name->target);
    free(name);
    folder_unref(folder);
}

bool name_is_trusted(const struct name *name)
{
    const struct principal *principal = name->folder->principal;

    return name->trusted_in == principal->generation && principal_is_swept(principal);
}

void name_publish(const struct name *name)
{
    struct principal *principal = name->folder->principal;
    const struct file *file = name->file;
    bool published =
        file->segment && name_is_trusted(name) && share_allows(file->segment, principal);

    index_set(&principal->index, name->path,
              published ? location_make(file->segment->storage->id, file->offset) : 0);
}

void names_publish(const struct file *file)
{
    list_for_each (name, &file->names, struct name, in_file)
        name_publish(name);
}

static void trust(struct name *name, double checked_at)
{
    name->trusted_in = name->folder->principal->generation;
    sweep_add_folder(name->folder, checked_at);
    name_publish(name);
}

void name_trust_unchecked(struct name *name)
{
    trust(name, MAX(name->checked_at, name->file->cache->started_at));
}

void name_distrust(struct name *name)
{
    name->trusted_in = 0;
    name_publish(name);
    /* A segment is shared on the strength of all its names. */
    if (name->file->segment)
        share_revoke(name->file->segment, name->folder->principal);
}

static void mark_checked(struct name *name, double asked_at)
{
    name->checked_at = asked_at;
    list_remove(&name->in_folder);
    list_append(&name->folder->names, &name->in_folder);
}

static bool predates_refresh(const struct principal *principal, double asked_at)
{
    return asked_at < principal->cache->refreshed_at;
}

static void confirm(struct name *name, const struct source_entry *entry, double asked_at)
{
    if (strcmp(name_target(name), entry->path) != 0) {
        free(name->target);
        name->target = alloc_string(entry->path);
    }
    name->file->at = entry->file;
    mark_checked(name, asked_at);
    /* An answer from before a refresh may be the very thing that the refresh was to be rid of. */
    if (!predates_refresh(name->folder->principal, asked_at))
        trust(name, asked_at);
}

/* The name no longer leads to its file, for this principal at least. */
static void forget(struct name *name, bool is_gone)
{
    struct file *file = name->file;

    if (is_gone && !name->target && (!file->path || strcmp(file->path, name->path) == 0)) {
        file_outdate(file);
        return;
    }
    name_distrust(name);
    name_free(name);
    if (list_is_empty(&file->names))
        file_drop(file);
}

static void learn_failure(struct name *name, int status, double asked_at)
{
    switch (-status) {
    case EHOSTDOWN:
    case ECANCELED:
        break;
    case 0: /* it is there, but is no longer a file */
    case ENOENT:
    case ENOTDIR:
        forget(name, true);
        break;
    case EACCES:
    case EPERM:
    case ELOOP:
    case EXDEV:
        forget(name, false);
        break;
    default:
        /* Our trouble or the server's, which says nothing of the file. The next touch asks again.
         */
        mark_checked(name, asked_at);
        name_distrust(name);
    }
}

/* Returns a new reference. A file joins its neighbours, which also spares a search. */
static struct dataset *choose_dataset(struct principal *principal, const char *path)
{
    const struct folder *folder = find_folder(principal, path, path_parent_length(path));
    const struct name *neighbour =
        folder ? list_first(&folder->names, struct name, in_folder) : NULL;

    if (neighbour)
        return dataset_ref(neighbour->file->dataset);
    return dataset_for(principal->cache, path, false, principal->identity.uid);
}

static struct file *file_for(struct principal *principal, const char *path,
                             const struct source_entry *entry, struct dataset *dataset)
{
    struct file *file = file_find(principal->cache, &entry->file.version.id);

    if (file && file_version_equal(&file->at.version, &entry->file.version))
        return file;
    if (!dataset && file)
        dataset = file->dataset;
    dataset = dataset ? dataset_ref(dataset) : choose_dataset(principal, path);
    if (file)
        file_outdate(file);
    file = file_new(dataset, &entry->file, entry->path);
    dataset_unref(dataset);
    return file;
}

struct name *name_learn(struct principal *principal, const char *path, struct source_entry *entry,
                        double asked_at, struct dataset *dataset)
{
    struct name *name = name_find(principal, path);

    principal_check_mounts(principal, path, entry);
    if (principal->cache->stopping)
        entry->status = -ECANCELED;

    bool is_readable = entry->status == 0 && entry->kind == SOURCE_FILE;
    /* Answers can overtake each other. */
    if (name && name->checked_at > asked_at)
        return is_readable ? name : NULL;
    if (!is_readable) {
        if (name)
            learn_failure(name, entry->status, asked_at);
        return NULL;
    }

    if (!name || !file_version_equal(&name->file->at.version, &entry->file.version)) {
        /* The next version stays in the dataset, which must outlive the old one for that. */
        struct dataset *home = name ? dataset_ref(name->file->dataset) : NULL;

        if (name)
            forget(name, true);
        name = name_new(principal, path, file_for(principal, path, entry, home ? home : dataset));
        dataset_unref(home);
    }
    confirm(name, entry, asked_at);
    return name;
}

void name_confirm_listed(struct principal *principal, const char *directory,
                         const struct source_entry *entry, double asked_at)
{
    if (entry->status < 0 || entry->kind != SOURCE_FILE)
        return;

    char *path = name_join(directory, entry->name);
    struct name *name = name_find(principal, path);

    if (name && name->checked_at <= asked_at &&
        file_version_equal(&name->file->at.version, &entry->file.version))
        confirm(name, entry, asked_at);
    free(path);
}

struct file_access name_access(const struct name *name)
{
    return file_access_make(name->file, name->folder->principal, name_target(name));
}

char *name_join(const char *directory, const char *leaf)
{
    return alloc_printf("%s/%s", directory[1] ? directory : "", leaf);
}
