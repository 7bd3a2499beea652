#include "daemon/cache/catalog/name.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/catalog/grant.h"
#include "daemon/cache/catalog/publish.h"
#include "daemon/cache/catalog/result.h"
#include "daemon/common/alloc.h"

struct name *name_find(const struct principal *principal, const char *path)
{
    uint64_t hash = principal_hash_path(principal, path, strlen(path));

    for (struct map_link *at = map_first(&principal->catalog->names, hash); at; at = map_next(at)) {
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
    name->folder = folder_of_path(principal, path);
    name->folder->name_count++;
    name->file = file;
    /* At the front of the folder, because it has never been checked. */
    list_append(name->folder->names.next, &name->in_folder);
    list_append(&file->names, &name->in_file);
    map_insert(&principal->catalog->names, &name->by_path,
               principal_hash_path(principal, path, length));
    return name;
}

void name_free(struct name *name)
{
    struct folder *folder = name->folder;

    index_set(&folder->principal->index, name->path, 0);
    map_remove(&folder->principal->catalog->names, &name->by_path);
    list_remove(&name->in_file);
    list_remove(&name->in_folder);
    folder->name_count--;
    free(name->target);
    free(name);
    folder_unref(folder);
}

static void trust(struct name *name, double checked_at)
{
    name->trusted_in = name->folder->principal->generation;
    name->file->catalog->events->name_trusted(name->folder, checked_at);
    publish_name(name);
}

void name_trust_unchecked(struct name *name)
{
    trust(name, MAX(name->checked_at, name->file->catalog->started_at));
}

void name_distrust(struct name *name)
{
    name->trusted_in = 0;
    publish_name(name);
    /* A grant is valid only while the principal may read every file in the segment. */
    if (name->file->segment)
        grant_revoke(name->file->segment, name->folder->principal);
    list_for_each (result, &name->file->results, struct result, in_source)
        if (result->file->segment)
            grant_revoke(result->file->segment, name->folder->principal);
}

static void mark_checked(struct name *name, double asked_at)
{
    name->checked_at = asked_at;
    list_remove(&name->in_folder);
    list_append(&name->folder->names, &name->in_folder);
}

static bool predates_refresh(const struct principal *principal, double asked_at)
{
    return asked_at < principal->catalog->refreshed_at;
}

static void confirm(struct name *name, const struct source_entry *entry, double asked_at)
{
    if (strcmp(name_target(name), entry->path) != 0) {
        free(name->target);
        name->target = alloc_string(entry->path);
    }
    if (name->file->has_outdated_refusal)
        file_unload(name->file);
    name->file->at = entry->file;
    mark_checked(name, asked_at);
    /* An answer from before a refresh may describe the old version that the refresh must drop. */
    if (!predates_refresh(name->folder->principal, asked_at))
        trust(name, asked_at);
}

/*
 * The name no longer leads to its file. If the file's own path is gone, the file is dropped for
 * every principal. Otherwise only this name is removed.
 */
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
        /* This error says nothing about the file. Ask the source again at the next use. */
        mark_checked(name, asked_at);
        name_distrust(name);
    }
}

/* Returns a new reference. A file joins the others in its folder, which avoids a search. */
static struct dataset *choose_dataset(struct principal *principal, const char *path,
                                      const struct source_entry *entry)
{
    struct folder *folder = folder_of_path(principal, path);
    const struct name *neighbour = list_first(&folder->names, struct name, in_folder);
    char *ours = neighbour ? NULL : mount_view_daemon_path(principal->identity.view, path);
    struct dataset *dataset = neighbour ? dataset_ref(neighbour->file->dataset)
                                        : dataset_for(principal->catalog, ours ? ours : entry->path,
                                                      false, principal->identity.uid);

    free(ours);
    folder_unref(folder);
    return dataset;
}

static struct file *file_for(struct principal *principal, const char *path,
                             const struct source_entry *entry, struct dataset *dataset)
{
    struct file *file = file_find(principal->catalog, &entry->file.version.id);

    if (file && file_version_equal(&file->at.version, &entry->file.version))
        return file;
    if (!dataset && file)
        dataset = file->dataset;
    dataset = dataset ? dataset_ref(dataset) : choose_dataset(principal, path, entry);
    if (file)
        file_outdate(file);
    file = file_new(dataset, &entry->file, entry->path);
    dataset_unref(dataset);
    return file;
}

static bool has_result_of(const struct file *file, const struct principal *principal)
{
    list_for_each (result, &file->results, struct result, in_source)
        if (principal->catalog->settings->isolates_results && result_belongs_to(result, principal))
            return true;
    return false;
}

/*
 * Each container is a new principal, so a file would collect a name for every pod that ever read
 * it. A principal that has no connection must look its names up again in any case.
 */
static void forget_ended_containers(const struct name *newest)
{
    list_for_each (name, &newest->file->names, struct name, in_file) {
        const struct principal *principal = name->folder->principal;

        if (principal != newest->folder->principal && !principal->connections &&
            principal_confinement(principal) && !has_result_of(name->file, principal))
            forget(name, false);
    }
}

struct name *name_learn(struct principal *principal, const char *path, struct source_entry *entry,
                        double asked_at, struct dataset *dataset)
{
    struct name *name = name_find(principal, path);

    if (principal->catalog->stopping)
        entry->status = -ECANCELED;

    bool is_readable = entry->status == 0 && entry->kind == SOURCE_FILE;
    /* Answers can arrive out of order. Ignore one that is older than what is known. */
    if (name && name->checked_at > asked_at)
        return is_readable ? name : NULL;
    if (!is_readable) {
        if (name)
            learn_failure(name, entry->status, asked_at);
        return NULL;
    }

    if (!name || !file_version_equal(&name->file->at.version, &entry->file.version)) {
        /* The next version joins the same dataset, so keep that alive while the old one goes. */
        struct dataset *home = name ? dataset_ref(name->file->dataset) : NULL;

        if (name)
            forget(name, true);
        name = name_new(principal, path, file_for(principal, path, entry, home ? home : dataset));
        dataset_unref(home);
        forget_ended_containers(name);
    }
    confirm(name, entry, asked_at);
    return name;
}

void name_relearn(struct principal *principal, const char *path, struct source_entry *entry,
                  double asked_at)
{
    if (name_find(principal, path))
        name_learn(principal, path, entry, asked_at, NULL);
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

bool name_confirm_unchanged(struct name *name, const struct source_entry *entry, double asked_at)
{
    if (name->checked_at > asked_at)
        return true;
    if (entry->status < 0 || entry->kind != SOURCE_FILE ||
        !file_version_equal(&name->file->at.version, &entry->file.version) ||
        strcmp(name_target(name), entry->path) != 0)
        return false;
    name->file->at = entry->file;
    mark_checked(name, asked_at);
    return true;
}

struct file_access name_access(const struct name *name)
{
    return file_access_make(name->file, name->folder->principal, name_target(name));
}

char *name_join(const char *directory, const char *leaf)
{
    return alloc_printf("%s/%s", directory[1] ? directory : "", leaf);
}

bool file_is_mounted_by(const struct file *file, const struct principal *principal)
{
    if (!principal_confinement(principal))
        return true;
    if (file->result)
        file = file->result->source;
    list_for_each (name, &file->names, struct name, in_file)
        if (principal_has_mounted(principal, name_target(name)))
            return true;
    return false;
}
