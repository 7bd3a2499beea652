#include "daemon/cache/catalog/result.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/catalog/dataset.h"
#include "daemon/cache/catalog/result_path.h"
#include "daemon/common/alloc.h"
#include "daemon/disk/checksum.h"
#include "daemon/disk/disk.h"

int result_check_scope(const struct principal *principal, const char **reason)
{
    if (!principal->catalog->settings->isolates_results ||
        result_scope_of(principal) > MOUNT_VIEW_EMPTY)
        return 0;
    *reason = "result-scope is namespace, and the daemon cannot see this process's mounts";
    return -EPERM;
}

/* The uid is not hashed, so no choice of tag gives the id of another user's result. */
struct file_id result_id(const struct file *source, const struct principal *owner, const char *tag)
{
    const struct file_id *id = &source->at.version.id;
    uint64_t seed = checksum_of(id, sizeof *id, result_scope_of(owner));
    uint64_t more_bits = (uint16_t)checksum_of(tag, strlen(tag), ~seed);

    return (struct file_id){
        .volume =
            (uint64_t)FILE_ID_TAG << FILE_ID_HASH_BITS | more_bits << 32 | owner->identity.uid,
        .inode = checksum_of(tag, strlen(tag), seed),
    };
}

bool result_id_is_valid(const struct file_id *id)
{
    return file_id_has_handle(id);
}

static int64_t hash_source_version(const struct file *source, const struct principal *owner)
{
    const struct file_version *version = &source->at.version;

    return (int64_t)checksum_of(version, sizeof *version, result_scope_of(owner));
}

struct file_version result_version(const struct file *source, const struct principal *owner,
                                   const char *tag, uint64_t size, uint64_t checksum)
{
    return (struct file_version){
        .id = result_id(source, owner, tag),
        .size = size,
        .mtime_ns = hash_source_version(source, owner),
        .ctime_ns = (int64_t)checksum,
    };
}

struct file *result_find(const struct file *source, const struct principal *owner, const char *tag)
{
    struct file_id id = result_id(source, owner, tag);
    struct file *file = file_find(source->catalog, &id);
    const struct result *result = file ? file->result : NULL;

    return result && result->source == source && result_belongs_to(result, owner) &&
                   strcmp(result->tag, tag) == 0
               ? file
               : NULL;
}

struct file *result_new(const struct file_access *source, const char *tag,
                        const struct file_version *version, struct dataset *dataset)
{
    struct result *result = alloc_zeroed(1, sizeof *result + strlen(tag) + 1);
    struct file *other = file_find(source->file->catalog, &version->id);
    char *path = result_path_format(source->path, tag, source->file);

    result->uid = source->as->identity.uid;
    result->scope = result_scope_of(source->as);
    memcpy(result->tag, tag, strlen(tag) + 1);
    dataset = dataset ? dataset_ref(dataset)
                      : dataset_for_results(source->file->dataset, tag, result->uid);
    if (other)
        file_drop(other);
    result->file = file_new(dataset, &(struct source_file){.version = *version}, path);
    file_add_result(source->file, result);
    source->file->catalog->events->result_added(result->file);
    dataset_unref(dataset);
    free(path);
    return result->file;
}

/* A repack has taken it out of RAM for a moment if it has a fill. */
bool result_is_lost(const struct file *file)
{
    return !file->segment && !file->fill && !file->result->upload &&
           !disk_has(file->catalog->disk, &file->at.version);
}

void result_drop_if_lost(struct file *file)
{
    if (result_is_lost(file))
        file_drop(file);
}

static struct file *find_on_disk(const struct file_access *source, const char *tag)
{
    struct disk *disk = source->file->catalog->disk;
    struct file_version version = {.id = result_id(source->file, source->as, tag)};

    if (!disk_find(disk, &version))
        return NULL;
    if (version.mtime_ns == hash_source_version(source->file, source->as))
        return result_new(source, tag, &version, NULL);
    disk_remove(disk, &version);
    return NULL;
}

struct file *result_open(const struct file_access *source, const char *tag)
{
    struct file *file = result_find(source->file, source->as, tag);

    if (!file)
        return find_on_disk(source, tag);
    if (!result_is_lost(file))
        return file;
    file_drop(file);
    return NULL;
}

struct file_access result_access(const struct file_access *source, struct file *file)
{
    char *path = result_path_format(source->path, file->result->tag, source->file);
    struct file_access access = file_access_make(file, source->as, path);

    free(path);
    return access;
}

bool result_is_from(const struct file *file, const char *decoder, const struct principal *manager)
{
    return file->result && principal_may_manage(manager, file->result->uid) &&
           result_tag_has_name(file->result->tag, decoder) && file_is_mounted_by(file, manager);
}

const struct name *result_source_name(const struct file *file, const struct principal *preferred)
{
    const struct name *found = NULL;

    list_for_each (name, &file->result->source->names, struct name, in_file)
        if (result_belongs_to(file->result, name->folder->principal) &&
            (!found || name->folder->principal == preferred))
            found = name;
    return found;
}
