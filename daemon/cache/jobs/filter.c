#include "daemon/cache/jobs/filter.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"

struct filter filter_copy(const struct filter *filter)
{
    struct filter copy = *filter;

    copy.include = string_list_copy(&filter->include);
    copy.exclude = string_list_copy(&filter->exclude);
    copy.decoder = filter->decoder ? alloc_string(filter->decoder) : NULL;
    return copy;
}

void filter_clear(struct filter *filter)
{
    string_list_clear(&filter->include);
    string_list_clear(&filter->exclude);
    free(filter->decoder);
    filter->decoder = NULL;
}

bool filter_equal(const struct filter *a, const struct filter *b)
{
    return (a->decoder && b->decoder ? strcmp(a->decoder, b->decoder) == 0
                                     : a->decoder == b->decoder) &&
           a->shard == b->shard && a->shard_count == b->shard_count &&
           a->shard_rule == b->shard_rule && string_list_equal(&a->include, &b->include) &&
           string_list_equal(&a->exclude, &b->exclude);
}

bool filter_takes_all(const struct filter *filter)
{
    return filter->shard_count == 1 && !filter->include.count && !filter->exclude.count;
}

static const char *last_component(const char *path)
{
    return strrchr(path, '/') + 1;
}

static bool any_matches(const struct string_list *globs, const char *root, const char *path)
{
    const char *end_of_root = path + (root[1] ? strlen(root) : 0);
    const char *relative = *end_of_root ? end_of_root + 1 : last_component(path);

    for (size_t i = 0; i < globs->count; i++) {
        const char *glob = globs->items[i];

        if (fnmatch(glob, last_component(path), 0) == 0 || fnmatch(glob, relative, 0) == 0 ||
            (glob[0] == '/' && fnmatch(glob, path, 0) == 0))
            return true;
    }
    return false;
}

bool filter_takes_file(const struct filter *filter, const char *root, const char *path)
{
    return path_shard(path, filter->shard_rule, filter->shard_count) == filter->shard &&
           (!filter->include.count || any_matches(&filter->include, root, path)) &&
           !any_matches(&filter->exclude, root, path);
}

bool filter_takes_directory(const struct filter *filter, const char *root, const char *path)
{
    const char *name = last_component(path);

    /* NetApp and ZFS servers show every old version of the tree under these names. */
    return strcmp(name, ".snapshot") != 0 && strcmp(name, ".zfs") != 0 &&
           !any_matches(&filter->exclude, root, path);
}

bool filter_reaches_file(const struct filter *filter, const char *root, const char *path)
{
    char *directory = alloc_string(path);
    bool is_taken = filter_takes_file(filter, root, path);

    while (is_taken && path_parent_length(directory) > strlen(root)) {
        directory[path_parent_length(directory)] = '\0';
        is_taken = filter_takes_directory(filter, root, directory);
    }
    free(directory);
    return is_taken;
}
