#include "daemon/cache/freshness/lookup.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/catalog/publish.h"
#include "daemon/cache/catalog/result.h"
#include "daemon/cache/catalog/result_path.h"
#include "daemon/common/alloc.h"
#include "proto/result_name.h"

int lookup_failure(const struct source_entry *entry, const char **reason)
{
    *reason = entry->reason;
    if (entry->status < 0)
        return entry->status;
    if (entry->kind == SOURCE_DIRECTORY)
        return -EISDIR;
    *reason = "not a regular file";
    return -EINVAL;
}

static const char *path_at(const struct lookup *lookup, size_t position)
{
    return lookup->source_paths[position] ? lookup->source_paths[position]
                                          : lookup->paths[position];
}

/* Whether what was asked for is resident: the name's file, or its result. */
static bool is_resident(const struct lookup *lookup, size_t position, const struct name *name)
{
    const char *tag = result_name_tag(lookup->paths[position]);
    const struct file *file = name ? name->file : NULL;

    if (file && tag)
        file = result_find(file, lookup->as, tag);
    return file && file->segment;
}

static void take_result(struct name *name, const char *tag, struct lookup_result *found)
{
    const char *reason;

    found->status = result_check_scope(name->folder->principal, &reason);
    if (found->status < 0) {
        found->reason = alloc_string(reason);
        return;
    }

    struct file_access source = name_access(name);
    struct file *file = result_open(&source, tag);
    if (file) {
        publish_result(name, file);
        found->access = result_access(&source, file);
    } else {
        found->status = -ENOMSG;
    }
    file_access_clear(&source);
}

static void take_name(struct lookup *lookup, size_t position, struct name *name)
{
    const char *tag = result_name_tag(lookup->paths[position]);

    if (tag)
        take_result(name, tag, &lookup->results[position]);
    else
        lookup->results[position].access = name_access(name);
}

static void take_answer(struct lookup *lookup, size_t position, struct source_entry *entry)
{
    struct lookup_result *result = &lookup->results[position];
    const char *path = path_at(lookup, position);
    struct name *name = name_learn(lookup->as, path, entry, lookup->asked_at, NULL);
    const char *reason;

    /* While the source is down, serve a resident file that this principal could read before. */
    if (entry->status == -EHOSTDOWN && is_resident(lookup, position, name_find(lookup->as, path))) {
        name = name_find(lookup->as, path);
        name_trust_unchecked(name);
    }
    if (name) {
        take_name(lookup, position, name);
        return;
    }
    result->status = lookup_failure(entry, &reason);
    result->reason = reason ? alloc_string(reason) : NULL;
}

static void on_resolved(struct source_resolve *resolve)
{
    struct lookup *lookup = container_of(resolve, struct lookup, resolve);

    for (size_t i = 0; i < resolve->count; i++)
        take_answer(lookup, lookup->positions[i], &resolve->entries[i]);
    source_entries_free(resolve->entries, resolve->count);
    lookup->done(lookup);
}

static void on_answered(struct task *task)
{
    struct lookup *lookup = container_of(task, struct lookup, task);

    lookup->done(lookup);
}

void lookup_start(struct sweeps *sweeps, struct lookup *lookup)
{
    struct catalog *catalog = lookup->as->catalog;
    double timeout = TIMEOUT_SHORT;
    size_t asked = 0;

    lookup->results = alloc_zeroed(lookup->count, sizeof *lookup->results);
    lookup->source_paths = alloc_zeroed(lookup->count, sizeof(char *));
    lookup->asked = alloc_zeroed(lookup->count, sizeof(char *));
    lookup->positions = alloc_zeroed(lookup->count, sizeof(size_t));
    for (size_t i = 0; i < lookup->count; i++) {
        const char *path = lookup->paths[i];

        if (result_name_tag(path))
            lookup->source_paths[i] = result_path_source(path);

        struct name *name = name_find(lookup->as, path_at(lookup, i));

        if (lookup->resident_only && !is_resident(lookup, i, name)) {
            lookup->results[i].status = -ENODATA;
        } else if (name && name_is_trusted(name) && !lookup->check) {
            publish_name(name);
            take_name(lookup, i, name);
        } else {
            if (name && !name_is_trusted(name))
                sweep_folder_if_large(sweeps, name->folder);
            if (!is_resident(lookup, i, name))
                timeout = TIMEOUT_LONG;
            lookup->positions[asked] = i;
            lookup->asked[asked++] = path_at(lookup, i);
        }
    }
    if (!asked) {
        lookup->task.done = on_answered;
        inbox_post(catalog->inbox, &lookup->task);
        return;
    }
    lookup->asked_at = clock_now();
    lookup->resolve = (struct source_resolve){
        .as = &lookup->as->identity,
        .paths = lookup->asked,
        .count = asked,
        .timeout = timeout,
        .done = on_resolved,
    };
    sources_resolve(catalog->sources, &lookup->resolve);
}

void lookup_clear(struct lookup *lookup)
{
    for (size_t i = 0; lookup->results && i < lookup->count; i++) {
        file_access_clear(&lookup->results[i].access);
        free(lookup->results[i].reason);
        free(lookup->source_paths[i]);
    }
    free(lookup->results);
    free(lookup->source_paths);
    free(lookup->asked);
    free(lookup->positions);
    lookup->results = NULL;
    lookup->source_paths = NULL;
    lookup->asked = NULL;
    lookup->positions = NULL;
}
