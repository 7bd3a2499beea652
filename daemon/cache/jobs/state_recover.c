/*
 * Recovered files are in closed segments, and each has one untrusted name. So each is checked
 * against its source when it is first used. A segment that the saved state does not list was made
 * or retired just as the last daemon died, and is retired now.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/cache/catalog/cache_segment.h"
#include "daemon/cache/catalog/name.h"
#include "daemon/cache/catalog/result.h"
#include "daemon/cache/catalog/result_path.h"
#include "daemon/cache/freshness/recheck.h"
#include "daemon/cache/jobs/filter_json.h"
#include "daemon/cache/jobs/state.h"
#include "daemon/cache/jobs/warm.h"
#include "daemon/common/alloc.h"
#include "daemon/common/json.h"
#include "daemon/disk/disk.h"
#include "daemon/format/format.h"
#include "proto/table.h"
#include "proto/units.h"

struct state_recovery {
    struct jobs *jobs;
    struct catalog *catalog;
    struct stored_fds *stored; /* its segments sorted by id */
    struct segment **segments; /* in the same order; NULL if damaged or already taken */
    const json_t *views;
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
static struct principal *read_principal(const struct state_recovery *recovery, json_t *description)
{
    json_int_t uid;
    json_int_t gid;
    json_int_t view;
    json_t *groups;

    if (json_unpack(description, "{sI sI so sI}", "uid", &uid, "gid", &gid, "groups", &groups,
                    "view", &view) < 0)
        return NULL;

    size_t count = json_array_size(groups);
    struct identity identity = {(uid_t)uid, (gid_t)gid, count, alloc_zeroed(count, sizeof(gid_t)),
                                NULL};
    for (size_t i = 0; i < count; i++)
        identity.groups[i] = (gid_t)json_integer_value(json_array_get(groups, i));

    struct principal *principal = principal_get(recovery->catalog, &identity, (uint64_t)view);
    free(identity.groups);
    for (size_t i = 0; view && principal->references == 1 && i < json_array_size(recovery->views);
         i++) {
        const json_t *saved = json_array_get(recovery->views, i);

        if (json_equal(json_object_get(saved, "owner"), description))
            mount_view_restore(principal->identity.view, json_object_get(saved, "mounts"));
    }
    return principal;
}

/* If it was fetched longer ago than this, the last daemon has already rechecked it. */
static bool may_await_recheck(const struct catalog *catalog, const struct record *record)
{
    return (double)(clock_wall_ns() - record->fetched_ns) / 1e9 < catalog->settings->revalidate;
}

/* A record has the daemon's path. The owner's is the same, unless it is in a container. */
static char *own_path(const struct principal *owner, const char *path)
{
    char *own = mount_view_client_path(owner->identity.view, path);

    return own ? own : alloc_string(path);
}

static struct name *find_name(const struct principal *owner, const char *path)
{
    char *own = own_path(owner, path);
    struct name *name = name_find(owner, own);

    free(own);
    return name;
}

static struct name *add_name(struct principal *owner, const char *path, struct file *file)
{
    char *own = own_path(owner, path);
    struct name *name = name_new(owner, own, file);

    if (strcmp(own, path) != 0)
        name->target = alloc_string(path);
    free(own);
    return name;
}

static void recover_file(struct state_recovery *recovery, struct cache_segment *segment,
                         uint64_t offset)
{
    struct catalog *catalog = segment->owner->catalog;
    const struct record *record = segment_at(segment->storage, offset);
    const struct table *table = segment_at(segment->storage, record->table_offset);
    struct name *name = find_name(segment->owner, record->path);
    struct file *other = name ? name->file : file_find(catalog, &record->version.id);

    /* After a crash there can be two records of a file, and neither marked dead. Keep the newer. */
    if ((other && other->fetched_ns >= record->fetched_ns) ||
        (name && file_find(catalog, &record->version.id)) ||
        !sources_inherit(catalog->sources, &record->version, record->path)) {
        cache_segment_mark_dead(segment, offset, record->block.length);
        return;
    }
    if (other)
        file_drop(other);

    struct file *file =
        file_new(segment->dataset, &(struct source_file){.version = record->version}, record->path);
    file_set_table_size(file, table->size);
    file_load(file, segment, offset);
    file->has_outdated_refusal = format_refusal_is_outdated(
        table, segment_at(segment->storage, record->bytes_offset), file_size(file));
    name = add_name(segment->owner, record->path, file);

    if (may_await_recheck(catalog, record)) {
        struct file_access access = name_access(name);

        recheck_if_recent(recovery->jobs->scheduler->rechecks, &access, record->fetched_ns);
        file_access_clear(&access);
    }
}

/* The owner's name for a result's source, which is added if need be. NULL if it has changed. */
static struct name *recover_source(struct principal *owner, const struct result_path *path)
{
    struct name *name = find_name(owner, path->source);
    struct file *file = name ? name->file : file_find(owner->catalog, &path->version.id);

    if ((file && !file_version_equal(&file->at.version, &path->version)) ||
        !sources_inherit(owner->catalog->sources, &path->version, path->source))
        return NULL;
    if (!file) {
        struct dataset *dataset =
            dataset_for(owner->catalog, path->source, false, owner->identity.uid);

        file = file_new(dataset, &(struct source_file){.version = path->version}, path->source);
        dataset_unref(dataset);
    }
    return name ? name : add_name(owner, path->source, file);
}

/* It fails its check of the version if `result-scope` has changed. */
static bool is_current_result(const struct record *record, const struct file_access *source,
                              const char *tag)
{
    struct file_version version = result_version(
        source->file, source->as, tag, record->version.size, (uint64_t)record->version.ctime_ns);
    const struct file *other = result_find(source->file, source->as, tag);

    return file_version_equal(&version, &record->version) &&
           (!other || other->fetched_ns < record->fetched_ns);
}

static void recover_result(struct state_recovery *recovery, struct cache_segment *segment,
                           uint64_t offset)
{
    const struct record *record = segment_at(segment->storage, offset);
    const struct table *table = segment_at(segment->storage, record->table_offset);
    struct result_path path;
    struct name *name =
        result_path_parse(record->path, &path) ? recover_source(segment->owner, &path) : NULL;
    struct file_access source = name ? name_access(name) : (struct file_access){0};

    if (name && is_current_result(record, &source, path.tag)) {
        struct file *file = result_new(&source, path.tag, &record->version, segment->dataset);

        file_set_table_size(file, table->size);
        file_load(file, segment, offset);
        if (path.fingerprint && may_await_recheck(recovery->catalog, record)) {
            source.file->fingerprint = path.fingerprint;
            recheck_if_recent(recovery->jobs->scheduler->rechecks, &source, path.version.mtime_ns);
        }
    } else {
        cache_segment_mark_dead(segment, offset, record->block.length);
    }
    file_access_clear(&source);
}

static void recover_files(struct state_recovery *recovery, struct cache_segment *segment,
                          const json_t *dead_list)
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
        else if (segment->dataset->tag)
            recover_result(recovery, segment, offset);
        else
            recover_file(recovery, segment, offset);
    }
    free(dead);
}

/* The segment's place in `recovery->segments`, or NULL. */
static struct segment **find_storage(const struct state_recovery *recovery, uint32_t id)
{
    const struct stored_fds *stored = recovery->stored;
    struct stored_segment key = {.id = id};
    const struct stored_segment *found =
        stored->segment_count
            ? bsearch(&key, stored->segments, stored->segment_count, sizeof key, by_id)
            : NULL;

    return found ? &recovery->segments[found - stored->segments] : NULL;
}

static void recover_segment(struct state_recovery *recovery, struct dataset *dataset,
                            const json_t *description)
{
    struct segment **storage = find_storage(recovery, (uint32_t)integer(description, "id"));
    struct principal *owner = read_principal(recovery, json_object_get(description, "owner"));

    if (owner && storage && *storage) {
        struct cache_segment *segment = cache_segment_new(*storage, dataset, owner);

        recover_files(recovery, segment, json_object_get(description, "dead"));
        segment_finish_writing(*storage);
        cache_segment_unref(segment);
        *storage = NULL;
    }
    principal_unref(owner);
}

/* Skips any item that is not an absolute path. */
static struct string_list read_paths(const json_t *list)
{
    struct string_list paths = {0};

    for (size_t i = 0; i < json_array_size(list); i++) {
        char *path = json_path_value(json_array_get(list, i));

        if (path && path[0] == '/')
            string_list_add(&paths, path);
        free(path);
    }
    return paths;
}

static void recover_results(struct state_recovery *recovery, const json_t *description)
{
    char *tag = json_path_value(json_object_get(description, "tag"));
    const json_t *segments = json_object_get(description, "segments");

    if (tag && result_tag_is_valid(tag)) {
        struct dataset *dataset =
            dataset_new_for_results(recovery->catalog, tag, (uid_t)integer(description, "uid"));

        dataset->roots = read_paths(json_object_get(description, "roots"));
        for (size_t i = 0; i < json_array_size(segments) && recovery->stored->segment_count; i++)
            recover_segment(recovery, dataset, json_array_get(segments, i));
        dataset_unref(dataset);
    }
    free(tag);
}

static void recover_dataset(struct state_recovery *recovery, const json_t *description)
{
    char *name = json_path_value(json_object_get(description, "name"));
    const json_t *segments = json_object_get(description, "segments");

    if (!name)
        return;

    struct dataset *dataset =
        dataset_named(recovery->catalog, name, (uid_t)integer(description, "uid"));
    struct string_list roots = read_paths(json_object_get(description, "roots"));
    dataset->is_partial = json_is_true(json_object_get(description, "partial"));
    for (size_t i = 0; i < roots.count && json_is_true(json_object_get(description, "warmed")); i++)
        dataset_add_root(dataset, roots.items[i]);
    for (size_t i = 0; i < json_array_size(segments); i++)
        recover_segment(recovery, dataset, json_array_get(segments, i));
    string_list_clear(&roots);
    dataset_unref(dataset);
    free(name);
}

static void resume_pin(struct jobs *jobs, struct principal *owner, const json_t *description)
{
    const json_t *request = json_object_get(description, "request");
    json_t *unpinned = json_object_get(description, "except");
    struct string_list targets = read_paths(json_object_get(request, "targets"));
    struct filter filter;
    struct error error;

    if (filter_from_json(request, &filter, &error) < 0 || !targets.count) {
        log_warning("cannot resume a pin: %s", targets.count ? error.text : "it has no targets");
        string_list_clear(&targets);
    } else {
        const char *name = json_string_value(json_object_get(request, "name"));
        struct pin *pin = pin_new(jobs->pins, owner, targets, name, &filter);

        pin->expires_ns = integer(description, "expires_ns");
        for (void *at = json_object_iter(unpinned); at; at = json_object_iter_next(unpinned, at))
            set_add(&pin->unpinned, json_object_iter_key(at), strlen(json_object_iter_key(at)));
        warm_resume(jobs, pin);
    }
    filter_clear(&filter);
}

static void recover_pin(const struct state_recovery *recovery, const json_t *description)
{
    struct principal *owner = read_principal(recovery, json_object_get(description, "owner"));
    json_int_t expires_ns = integer(description, "expires_ns");

    if (owner && (!expires_ns || expires_ns > clock_wall_ns()))
        resume_pin(recovery->jobs, owner, description);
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
    struct arena *arena = recovery->catalog->arena;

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
            arena->store->remove(arena->store, segment_store_name(stored->segments[i].id).text);
    for (size_t i = 0; i < stored->bytes_count; i++) {
        struct segment **storage = find_storage(recovery, stored->bytes[i].id);

        segment_adopt_bytes(arena, storage ? *storage : NULL, stored->bytes[i].fd);
    }
    return 0;
}

/* The disk tier has one copy for each id, so none of them is refused. */
static void inherit_copy(void *sources, const struct file_version *version, const char *path)
{
    sources_inherit(sources, version, path);
}

int state_recover(struct jobs *jobs, struct stored_fds *stored, struct error *error)
{
    struct catalog *catalog = jobs->catalog;
    struct state_recovery recovery = {jobs, catalog, stored,
                                      alloc_zeroed(stored->segment_count, sizeof(void *)), NULL};
    json_t *state = NULL;
    int status = read_state(stored->state_fd, &state, error);

    disk_visit(catalog->disk, inherit_copy, catalog->sources);
    if (status == 0)
        status = adopt_segments(&recovery, error);
    catalog->arena->shutting_down = status < 0;

    recovery.views = json_object_get(state, "views");
    const json_t *datasets = status == 0 ? json_object_get(state, "datasets") : NULL;
    const json_t *pins = status == 0 ? json_object_get(state, "pins") : NULL;
    for (size_t i = 0; i < json_array_size(datasets); i++)
        if (!json_object_get(json_array_get(datasets, i), "tag"))
            recover_dataset(&recovery, json_array_get(datasets, i));
    /* Results come second, because their sources may be among those files. */
    for (size_t i = 0; i < json_array_size(datasets); i++)
        recover_results(&recovery, json_array_get(datasets, i));
    for (size_t i = 0; i < stored->segment_count; i++)
        if (recovery.segments[i])
            segment_retire(recovery.segments[i]);
    for (size_t i = 0; i < json_array_size(pins); i++)
        recover_pin(&recovery, json_array_get(pins, i));
    if (catalog->totals.files)
        log_info("took over %lld files, %s", (long long)catalog->totals.files,
                 units_size((uint64_t)catalog->totals.bytes).text);

    json_decref(state);
    free(recovery.segments);
    free(stored->segments);
    free(stored->bytes);
    return status;
}
