#include "daemon/cache/jobs/selection.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/catalog/name.h"
#include "daemon/cache/catalog/result.h"
#include "daemon/cache/catalog/result_path.h"
#include "daemon/cache/catalog/visible_datasets.h"
#include "daemon/common/alloc.h"

static void add_key(struct selection *selection, struct target *target, const char *text)
{
    struct target_key *key = &target->keys[target->keys[0].text != NULL];

    key->target = target;
    key->text = text;
    map_insert(&selection->keys, &key->link, map_hash(text, strlen(text), 0));
}

static struct target *find_key(const struct selection *selection, const char *text, size_t length)
{
    uint64_t hash = map_hash(text, length, 0);

    for (struct map_link *at = map_first(&selection->keys, hash); at; at = map_next(at)) {
        const struct target_key *key = container_of(at, struct target_key, link);

        if (strncmp(key->text, text, length) == 0 && !key->text[length])
            return key->target;
    }
    return NULL;
}

static bool goes_by(const struct dataset *dataset, const struct principal *as, const char *name)
{
    if (strcmp(dataset->name, name) != 0)
        return false;

    struct string_list roots = visible_dataset_roots(dataset, as);
    char *visible_name = visible_dataset_name(dataset, as);
    bool is_known = roots.count && strcmp(visible_name, name) == 0;
    string_list_clear(&roots);
    free(visible_name);
    return is_known;
}

/* The caller's own dataset of that name, or else anybody's. */
static struct dataset *find_dataset(const struct principal *as, const char *name)
{
    struct dataset *found = NULL;

    list_for_each (dataset, &as->catalog->datasets, struct dataset, link)
        if (goes_by(dataset, as, name) &&
            (!dataset->tag || principal_may_manage(as, dataset->owner)) &&
            (!found || dataset->owner == as->identity.uid))
            found = dataset;
    return found;
}

static int add_target(struct selection *selection, const char *typed, const char *cwd,
                      struct error *error)
{
    if (!*typed)
        return error_set(error, -EINVAL, "a target must be a path or a dataset's name");

    struct dataset *dataset = typed[0] == '/' ? NULL : find_dataset(selection->as, typed);
    if (!dataset && typed[0] != '/' && (!cwd || cwd[0] != '/'))
        return error_set(error, -EINVAL, "%s is relative, and the request has no cwd", typed);

    struct target *target = &selection->targets[selection->count++];
    target->typed = alloc_string(typed);
    if (dataset) {
        struct string_list roots = visible_dataset_roots(dataset, selection->as);

        selection->has_datasets = true;
        target->dataset = dataset_ref(dataset);
        target->path = alloc_string(roots.count ? roots.items[0] : "/");
        string_list_clear(&roots);
    } else {
        target->path = typed[0] == '/' ? alloc_string(typed) : name_join(cwd, typed);
    }
    if (path_normalize(target->path) >= PATH_MAX)
        return error_set(error, -ENAMETOOLONG, "a path is longer than %d bytes: %.80s...",
                         PATH_MAX - 1, typed);
    /* A dataset's name never starts with a slash, so it cannot be taken for a path. */
    add_key(selection, target, dataset ? target->typed : target->path);
    return 0;
}

int selection_init(struct selection *selection, struct principal *as,
                   const struct string_list *targets, const char *cwd, struct error *error)
{
    *selection = (struct selection){.as = principal_ref(as), .is_everything = !targets->count};
    selection->targets = alloc_zeroed(MAX(targets->count, 1), sizeof *selection->targets);
    if (selection->is_everything)
        return add_target(selection, "/", NULL, error);
    for (size_t i = 0; i < targets->count; i++)
        if (add_target(selection, targets->items[i], cwd, error) < 0)
            return error->code;
    return 0;
}

void selection_clear(struct selection *selection)
{
    for (size_t i = 0; i < selection->count; i++) {
        struct target *target = &selection->targets[i];

        for (int key = 0; key < 2 && target->keys[key].text; key++)
            map_remove(&selection->keys, &target->keys[key].link);
        dataset_unref(target->dataset);
        free(target->typed);
        free(target->path);
        free(target->reason);
        free(target->resolved);
    }
    free(selection->targets);
    principal_unref(selection->as);
    *selection = (struct selection){0};
}

static void take_answer(struct selection *selection, struct target *target,
                        struct source_entry *entry)
{
    if (!target->dataset) {
        target->status = entry->status;
        target->reason = entry->reason ? alloc_string(entry->reason) : NULL;
        target->resolved = entry->path ? alloc_string(source_entry_client_path(entry)) : NULL;
        if (target->resolved)
            add_key(selection, target, target->resolved);
        else if (target->typed[0] != '/')
            add_key(selection, target, target->typed); /* a decoder, with results only on disk? */
    } else if (entry->status < 0 && !principal_may_manage(selection->as, target->dataset->owner)) {
        /* Tell someone who may not read the dataset that it does not exist. */
        target->status = -ENOENT;
        map_remove(&selection->keys, &target->keys[0].link);
        target->keys[0].text = NULL;
    }
}

static void on_resolved(struct source_resolve *resolve)
{
    struct selection *selection = container_of(resolve, struct selection, resolve);

    for (size_t i = 0; i < resolve->count && !selection->is_everything; i++)
        take_answer(selection, &selection->targets[i], &resolve->entries[i]);
    source_entries_free(resolve->entries, resolve->count);
    free(selection->paths);
    selection->done(selection);
}

void selection_resolve(struct selection *selection, void (*done)(struct selection *selection))
{
    selection->done = done;
    selection->paths = alloc_zeroed(selection->count, sizeof(char *));
    for (size_t i = 0; i < selection->count; i++)
        selection->paths[i] = selection->targets[i].path;
    selection->resolve = (struct source_resolve){
        .as = &selection->as->identity,
        .paths = selection->paths,
        .count = selection->count,
        .timeout = TIMEOUT_SHORT,
        .done = on_resolved,
    };
    sources_resolve(selection->as->catalog->sources, &selection->resolve);
}

static struct target *match_own_path(const struct selection *selection, const char *path)
{
    if (selection->is_everything)
        return selection->targets;
    for (size_t length = strlen(path); length; length--) {
        bool ends_component = !path[length] || path[length] == '/' || length == 1;
        struct target *target = ends_component ? find_key(selection, path, length) : NULL;

        if (target)
            return target;
    }
    return NULL;
}

struct target *selection_match_path(const struct selection *selection, const char *path)
{
    if (!principal_confinement(selection->as))
        return match_own_path(selection, path);

    struct string_list own = {0};
    struct target *target = NULL;
    mount_view_add_client_paths(selection->as->identity.view, path, &own);
    for (size_t i = 0; i < own.count && !target; i++)
        target = match_own_path(selection, own.items[i]);
    string_list_clear(&own);
    return target;
}

struct target *selection_match_path_of(const struct selection *selection,
                                       const struct principal *principal, const char *path)
{
    if (principal_confinement(principal) == principal_confinement(selection->as))
        return match_own_path(selection, path);

    char *ours = mount_view_daemon_path(principal->identity.view, path);
    struct target *target = ours ? selection_match_path(selection, ours) : NULL;
    free(ours);
    return target;
}

struct target *selection_match_decoder(const struct selection *selection, const char *name,
                                       size_t length)
{
    struct target *target = *name == '/' ? NULL : find_key(selection, name, length);

    return target && (!target->dataset || target->dataset->tag) ? target : NULL;
}

static struct target *match_tag(const struct selection *selection, const char *tag)
{
    return selection_match_decoder(selection, tag, result_tag_name_length(tag));
}

struct target *selection_match_copy(const struct selection *selection, const char *path)
{
    struct target *target = selection_match_path(selection, path);
    struct result_path parsed;

    if (target || !result_path_parse(path, &parsed))
        return target;
    return principal_has_mounted(selection->as, parsed.source) ? match_tag(selection, parsed.tag)
                                                               : NULL;
}

struct target *selection_match_file(const struct selection *selection, const struct file *file)
{
    if (file_is_dropped(file) || !file_is_mounted_by(file, selection->as))
        return NULL;

    /* Nobody may learn that another user's result exists. */
    if (file->result && !principal_may_manage(selection->as, file->result->uid))
        return NULL;

    struct target *target =
        file->result ? match_tag(selection, file->result->tag)
                     : find_key(selection, file->dataset->name, strlen(file->dataset->name));
    if (target && (file->result || target->dataset == file->dataset))
        return target;
    target = file->path ? selection_match_path(selection, file->path) : NULL;
    if (file->result)
        file = file->result->source;
    list_for_each (name, &file->names, struct name, in_file) {
        if (!target)
            target = selection_match_path_of(selection, name->folder->principal, name->path);
        if (!target && name->target)
            target = selection_match_path(selection, name->target);
    }
    return target;
}

const char *target_label(const struct target *target)
{
    return target->dataset ? target->typed : target->path;
}

void target_report_files(const struct target *target, uint64_t count, int status, const char *what,
                         struct failures *failures)
{
    if (!count)
        return;

    char *reason =
        alloc_printf("%" PRIu64 " %s %s", count, count == 1 ? "file is" : "files are", what);
    failures_add(failures, target_label(target), status, reason);
    free(reason);
}

void selection_report_missing(const struct selection *selection, struct failures *failures)
{
    for (size_t i = 0; i < selection->count; i++) {
        const struct target *target = &selection->targets[i];

        /* A path that is gone from its source is no error if it matched cached files. */
        if (target->status < 0 && !target->matched && !target->pinned)
            failures_add(failures, target_label(target), target->status,
                         target->status == -ENOENT ? "no such file, directory or dataset"
                                                   : target->reason);
    }
}

char *selection_name_in_dataset(const struct selection *selection, const struct file *file)
{
    const struct dataset *dataset = file->dataset;
    const struct name *name = list_first(&file->names, struct name, in_file);
    struct target *target = find_key(selection, dataset->name, strlen(dataset->name));

    if (!name || !target || target->dataset != dataset ||
        !principal_may_manage(selection->as, dataset->owner))
        return NULL;

    char *path =
        principal_confinement(name->folder->principal) == principal_confinement(selection->as)
            ? alloc_string(name->path)
            : mount_view_client_path(selection->as->identity.view, name_target(name));
    target->matched += path != NULL;
    return path;
}
