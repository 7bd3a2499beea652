#include "daemon/source/old_ids.h"

#include <stdlib.h>

#include "daemon/common/alloc.h"

struct old_id {
    struct map_link by_id;
    struct file_version version;
    uint64_t new_volume; /* 0 until it is bound */
    char path[];
};

static uint64_t hash_of(const struct file_id *id)
{
    return map_hash(id, sizeof *id, 0);
}

static struct old_id *find(const struct old_ids *ids, const struct file_id *id)
{
    for (struct map_link *at = map_first(&ids->by_id, hash_of(id)); at; at = map_next(at)) {
        struct old_id *old = container_of(at, struct old_id, by_id);

        if (file_id_equal(&old->version.id, id))
            return old;
    }
    return NULL;
}

bool old_ids_add(struct old_ids *ids, const struct file_version *version, const char *path)
{
    if (file_id_has_handle(&version->id))
        return true;

    struct old_id *old = find(ids, &version->id);
    if (old && strcmp(old->path, path) != 0)
        return false;
    if (!old) {
        size_t size = strlen(path) + 1;

        old = alloc_zeroed(1, sizeof *old + size);
        memcpy(old->path, path, size);
        map_insert(&ids->by_id, &old->by_id, hash_of(&version->id));
        ids->all = alloc_grow(ids->all, ids->count, sizeof(struct old_id *));
        ids->all[ids->count++] = old;
    }
    old->version = *version;
    return true;
}

void old_ids_clear(struct old_ids *ids)
{
    map_clear(&ids->by_id);
    for (size_t i = 0; i < ids->count; i++)
        free(ids->all[i]);
    free((void *)ids->all);
    *ids = (struct old_ids){0};
}

struct file_id old_ids_outward(struct old_ids *ids, const struct node *node, const char *path)
{
    struct file_id id = node->file.version.id;
    struct file_version as_old = node->file.version;

    as_old.id.volume = node->file_system;

    struct old_id *old = find(ids, &as_old.id);
    if (!old || !file_version_equal(&old->version, &as_old))
        return id;
    if (!old->new_volume && strcmp(old->path, path) == 0)
        old->new_volume = id.volume;
    return old->new_volume == id.volume ? as_old.id : id;
}

struct file_version old_ids_inward(const struct old_ids *ids, const struct file_version *version)
{
    const struct old_id *old = find(ids, &version->id);
    struct file_version inward = *version;

    if (old)
        inward.id.volume = old->new_volume;
    return inward;
}
