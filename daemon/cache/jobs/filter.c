#include "daemon/cache/jobs/filter.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>

enum {
    MAX_GLOBS = 1024,
    MAX_GLOB_LENGTH = 1024,
};

static int take_globs(const json_t *request, const char *key, const json_t **globs,
                      struct error *error)
{
    *globs = json_object_get(request, key);

    bool is_valid = !*globs || json_is_null(*globs) ||
                    (json_is_array(*globs) && json_array_size(*globs) <= MAX_GLOBS);
    for (size_t i = 0; is_valid && i < json_array_size(*globs); i++) {
        const json_t *glob = json_array_get(*globs, i);

        is_valid = json_is_string(glob) && json_string_length(glob) <= MAX_GLOB_LENGTH;
    }
    if (!is_valid)
        return error_set(error, -EINVAL, "%s must be up to %d globs, of up to %d bytes each", key,
                         MAX_GLOBS, MAX_GLOB_LENGTH);
    return 0;
}

int filter_init(struct filter *filter, const json_t *request, struct error *error)
{
    json_t *shard = json_object_get(request, "shard");
    json_int_t number = 0;
    json_int_t count = 1;
    const char *rule_name = shard_rule_name(SHARD_BY_PREFIX);

    if (shard && !json_is_null(shard) &&
        (json_unpack(shard, json_array_size(shard) == 2 ? "[II!]" : "[IIs!]", &number, &count,
                     &rule_name) < 0 ||
         number < 0 || number >= count || count > UINT32_MAX))
        return error_set(error, -EINVAL, "a shard is I of N, where I counts from 0 and is below N");

    int rule = shard_rule_named(rule_name);
    if (rule < 0)
        return error_set(error, -EINVAL, "a shard goes by " SHARD_RULE_NAMES);
    filter->shard_rule = rule;
    filter->shard = (uint32_t)number;
    filter->shard_count = (uint32_t)count;
    if (take_globs(request, "include", &filter->include, error) < 0)
        return error->code;
    return take_globs(request, "exclude", &filter->exclude, error);
}

bool filter_takes_all(const struct filter *filter)
{
    return filter->shard_count == 1 && !json_array_size(filter->include) &&
           !json_array_size(filter->exclude);
}

static bool any_matches(const json_t *globs, const char *path, const char *relative)
{
    for (size_t i = 0; i < json_array_size(globs); i++) {
        const char *glob = json_string_value(json_array_get(globs, i));

        if (fnmatch(glob, strrchr(path, '/') + 1, 0) == 0 || fnmatch(glob, relative, 0) == 0 ||
            (glob[0] == '/' && fnmatch(glob, path, 0) == 0))
            return true;
    }
    return false;
}

bool filter_takes_file(const struct filter *filter, const char *path, const char *relative)
{
    return path_shard(path, filter->shard_rule, filter->shard_count) == filter->shard &&
           (!json_array_size(filter->include) || any_matches(filter->include, path, relative)) &&
           !any_matches(filter->exclude, path, relative);
}

bool filter_takes_directory(const struct filter *filter, const char *path, const char *relative)
{
    const char *name = strrchr(path, '/') + 1;

    /* A filer shows every old version of the tree under these. */
    return strcmp(name, ".snapshot") != 0 && strcmp(name, ".zfs") != 0 &&
           !any_matches(filter->exclude, path, relative);
}
