#include "daemon/cache/freshness/lookup.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/catalog/publish.h"
#include "daemon/common/alloc.h"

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

static bool is_resident(const struct name *name)
{
    return name && name->file->segment;
}

static void take_answer(struct lookup *lookup, size_t position, struct source_entry *entry)
{
    struct lookup_result *result = &lookup->results[position];
    const char *path = lookup->paths[position];
    struct name *name = name_learn(lookup->as, path, entry, lookup->asked_at, NULL);
    const char *reason;

    /* While the source is down, serve a resident file that this principal could read before. */
    if (entry->status == -EHOSTDOWN && is_resident(name_find(lookup->as, path))) {
        name = name_find(lookup->as, path);
        name_trust_unchecked(name);
    }
    if (name) {
        result->access = name_access(name);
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
    lookup->asked = alloc_zeroed(lookup->count, sizeof(char *));
    lookup->positions = alloc_zeroed(lookup->count, sizeof(size_t));
    for (size_t i = 0; i < lookup->count; i++) {
        struct name *name = name_find(lookup->as, lookup->paths[i]);

        if (lookup->resident_only && !is_resident(name)) {
            lookup->results[i].status = -ENODATA;
        } else if (name && name_is_trusted(name) && !lookup->check) {
            publish_name(name);
            lookup->results[i].access = name_access(name);
        } else {
            if (name && !name_is_trusted(name))
                sweep_folder_if_large(sweeps, name->folder);
            if (!is_resident(name))
                timeout = TIMEOUT_LONG;
            lookup->positions[asked] = i;
            lookup->asked[asked++] = lookup->paths[i];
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
    }
    free(lookup->results);
    free(lookup->asked);
    free(lookup->positions);
    lookup->results = NULL;
    lookup->asked = NULL;
    lookup->positions = NULL;
}
