/*
 * Inherited files come back on closed segments, with an untrusted name each, so the first touch
 * checks them. A segment that the state does not mention was begun or retired as the last daemon
 * died.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/cache/catalog/cache_segment.h"
#include "daemon/cache/catalog/name.h"
#include "daemon/cache/freshness/recheck.h"
#include "daemon/cache/jobs/state.h"
#include "daemon/cache/jobs/warm.h"
#include "daemon/common/alloc.h"
#include "proto/table.h"
#include "proto/units.h"

struct state_recovery {
    struct cache *cache;
    struct stored_fds *stored; /* its segments sorted by id */
    struct segment **segments; /* in that order; NULL if damaged, or once it is on a segment */
};

static int by_id(const void *a, const void *b)
{
    const struct stored_segment *left = a;
    const struct stored_segment *right = b;

    return (left->id > right->id) - (left->id < right->id);
}

static int by_value(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;

    return (left > right) - (left < right);
}

static json_int_t integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

/* Returns a new reference, or NULL. */
static struct principal *read_principal(struct cache *cache, json_t *description)
{
    json_int_t uid;
    json_int_t gid;
    json_int_t view;
    json_t *groups;

    if (json_unpack(description, "{sI sI so sI}", "uid", &uid, "gid", &gid, "groups", &groups,
                    "view", &view) < 0)
        return NULL;

    size_t count = json_array_size(groups);
    struct identity identity = {(uid_t)uid, (gid_t)gid, count, alloc_zeroed(count, sizeof(gid_t))};
    for (size_t i = 0; i < count; i++)
        identity.groups[i] = (gid_t)json_integer_value(json_array_get(groups, i));

    struct principal *principal = principal_get(cache, &identity, (uint64_t)view);
    free(identity.groups);
    return principal;
}

static void recover_file(struct cache_segment *segment, uint64_t offset)
{
    struct cache *cache = segment->owner->cache;
    const struct record *record = segment_at(segment->storage, offset);
    const struct table *table = segment_at(segment->storage, record->table_offset);
    struct name *name = name_find(segment->owner, record->path);
    struct file *other = name ? name->file : file_find(cache, &record->version.id);

    /* A crash can leave two records of a file, before the state has called one of them dead. */
    if ((other && other->fetched_ns >= record->fetched_ns) ||
        (name && file_find(cache, &record->version.id))) {
        cache_segment_mark_dead(segment, offset, record->block.length);
        return;
    }
    if (other)
        file_drop(other);

    struct file *file =
        file_new(segment->dataset, &(struct source_file){.version = record->version}, record->path);
    file_set_table_size(file, table->size);
    file_load(file, segment, offset);
    name = name_new(segment->owner, record->path, file);

    /* Unless the last daemon had the time to look at it again. */
    if ((double)(clock_wall_ns() - record->fetched_ns) / 1e9 < cache->settings->revalidate) {
        struct file_access access = name_access(name);

        recheck_if_recent(&access, record->fetched_ns);
        file_access_clear(&access);
    }
}

static void recover_files(struct cache_segment *segment, const json_t *dead_list)
{
    size_t dead_count = json_array_size(dead_list);
    uint64_t *dead = alloc_zeroed(dead_count, sizeof *dead);

    for (size_t i = 0; i < dead_count; i++)
        dead[i] = (uint64_t)json_integer_value(json_array_get(dead_list, i));
    qsort(dead, dead_count, sizeof *dead, by_value);
    for (uint64_t offset = 0; (offset = segment_next_record(segment->storage, offset));) {
        const struct block *block = segment_at(segment->storage, offset);

        segment->record_count++;
        if (!segment_record_is_valid(segment->storage, offset) ||
            bsearch(&offset, dead, dead_count, sizeof *dead, by_value))
            cache_segment_mark_dead(segment, offset, block->length);
        else
            recover_file(segment, offset);
    }
    free(dead);
}

static void recover_segment(struct state_recovery *recovery, struct dataset *dataset,
                            const json_t *description)
{
    const struct stored_fds *stored = recovery->stored;
    struct stored_segment key = {.id = (uint32_t)integer(description, "id")};
    const struct stored_segment *found =
        bsearch(&key, stored->segments, stored->segment_count, sizeof key, by_id);
    struct segment **storage = found ? &recovery->segments[found - stored->segments] : NULL;
    struct principal *owner =
        read_principal(recovery->cache, json_object_get(description, "owner"));

    if (owner && storage && *storage) {
        struct cache_segment *segment = cache_segment_new(*storage, dataset, owner);

        recover_files(segment, json_object_get(description, "dead"));
        segment_finish_writing(*storage);
        cache_segment_unref(segment);
        *storage = NULL;
    }
    principal_unref(owner);
}

static void recover_dataset(struct state_recovery *recovery, const json_t *description)
{
    const char *name = json_string_value(json_object_get(description, "name"));
    const json_t *roots = json_object_get(description, "roots");
    const json_t *segments = json_object_get(description, "segments");

    if (!name || !recovery->stored->segment_count)
        return;

    struct dataset *dataset =
        dataset_named(recovery->cache, name, (uid_t)integer(description, "uid"));
    dataset->is_partial = json_is_true(json_object_get(description, "partial"));
    for (size_t i = 0; i < json_array_size(roots); i++) {
        const char *root = json_string_value(json_array_get(roots, i));

        if (root && root[0] == '/' && json_is_true(json_object_get(description, "warmed")))
            dataset_add_root(dataset, root);
    }
    for (size_t i = 0; i < json_array_size(segments); i++)
        recover_segment(recovery, dataset, json_array_get(segments, i));
    dataset_unref(dataset);
}

static void recover_pin(struct cache *cache, const json_t *description)
{
    struct principal *owner = read_principal(cache, json_object_get(description, "owner"));
    json_int_t expires_ns = integer(description, "expires_ns");
    json_t *request = json_object_get(description, "request");

    if (owner && request && (!expires_ns || expires_ns > clock_wall_ns())) {
        struct pin *pin = pin_new(owner, json_incref(request));

        pin->expires_ns = expires_ns;
        json_object_update(pin->except, json_object_get(description, "except"));
        warm_resume(pin);
    }
    principal_unref(owner);
}

static int read_state(int fd, json_t **state, struct error *error)
{
    json_error_t problem;

    if (fd < 0)
        return 0;

    FILE *stream = lseek(fd, 0, SEEK_SET) == 0 ? fdopen(fd, "r") : NULL;
    if (!stream)
        return error_from_errno(error, "cannot read the saved state");
    *state = json_loadf(stream, 0, &problem);
    fclose(stream);
    if (!*state)
        log_warning("the saved state is damaged, so the cache starts empty: %s", problem.text);
    if (integer(*state, "format") <= STATE_FORMAT)
        return 0;
    return error_set(
        error, -EPROTO,
        "the saved state is in format %lld, from a newer featurecached; this one reads "
        "format %d, and has left it alone",
        integer(*state, "format"), STATE_FORMAT);
}

static int adopt_segments(struct state_recovery *recovery, struct error *error)
{
    struct stored_fds *stored = recovery->stored;
    struct arena *arena = &recovery->cache->arena;

    if (stored->segment_count)
        qsort(stored->segments, stored->segment_count, sizeof *stored->segments, by_id);
    for (size_t i = 0; i < stored->segment_count; i++) {
        const struct stored_segment *left = &stored->segments[i];
        int status = segment_adopt(arena, left->id, left->fd, &recovery->segments[i], error);

        arena->last_id = left->id;
        if (status < 0 && status != -EBADMSG)
            return status;
    }
    for (size_t i = 0; i < stored->segment_count; i++)
        if (!recovery->segments[i])
            arena->store->remove(arena->store, stored->segments[i].id);
    return 0;
}

int state_recover(struct cache *cache, struct stored_fds *stored, struct error *error)
{
    struct state_recovery recovery = {cache, stored,
                                      alloc_zeroed(stored->segment_count, sizeof(void *))};
    json_t *state = NULL;
    int status = read_state(stored->state_fd, &state, error);

    if (status == 0)
        status = adopt_segments(&recovery, error);
    cache->arena.shutting_down = status < 0;

    const json_t *datasets = status == 0 ? json_object_get(state, "datasets") : NULL;
    const json_t *pins = status == 0 ? json_object_get(state, "pins") : NULL;
    for (size_t i = 0; i < json_array_size(datasets); i++)
        recover_dataset(&recovery, json_array_get(datasets, i));
    for (size_t i = 0; i < stored->segment_count; i++)
        if (recovery.segments[i])
            segment_retire(recovery.segments[i]);
    for (size_t i = 0; i < json_array_size(pins); i++)
        recover_pin(cache, json_array_get(pins, i));
    if (cache->totals.files)
        log_info("took over %lld files, %s", (long long)cache->totals.files,
                 units_size((uint64_t)cache->totals.bytes).text);

    json_decref(state);
    free(recovery.segments);
    free(stored->segments);
    return status;
}
