#include "daemon/cache/jobs/filter_json.h"

#include <errno.h>

#include "daemon/common/alloc.h"
#include "daemon/common/json.h"

enum {
    MAX_GLOBS = 1024,
    MAX_GLOB_LENGTH = 1024,
};

static int read_globs(const json_t *object, const char *key, struct string_list *list,
                      struct error *error)
{
    const json_t *globs = json_object_get(object, key);
    bool is_valid = !globs || json_is_null(globs) ||
                    (json_is_array(globs) && json_array_size(globs) <= MAX_GLOBS);

    for (size_t i = 0; is_valid && i < json_array_size(globs); i++) {
        const json_t *glob = json_array_get(globs, i);

        is_valid = json_is_string(glob) && json_string_length(glob) <= MAX_GLOB_LENGTH;
        if (is_valid)
            string_list_add(list, json_string_value(glob));
    }
    if (!is_valid)
        return error_set(error, -EINVAL, "%s must be up to %d globs, of up to %d bytes each", key,
                         MAX_GLOBS, MAX_GLOB_LENGTH);
    return 0;
}

static int read_shard(json_t *shard, struct filter *filter, struct error *error)
{
    const char *format = json_array_size(shard) == 2 ? "[II!]" : "[IIs!]";
    const char *rule_name = shard_rule_name(filter->shard_rule);
    json_int_t number;
    json_int_t count;

    if (!shard || json_is_null(shard))
        return 0;
    if (json_unpack(shard, format, &number, &count, &rule_name) < 0 || number < 0 ||
        number >= count || count > UINT32_MAX)
        return error_set(error, -EINVAL, "a shard is I of N, where I counts from 0 and is below N");

    int rule = shard_rule_named(rule_name);
    if (rule < 0)
        return error_set(error, -EINVAL, "a shard goes by " SHARD_RULE_NAMES);
    filter->shard = (uint32_t)number;
    filter->shard_count = (uint32_t)count;
    filter->shard_rule = rule;
    return 0;
}

int filter_from_json(const json_t *object, struct filter *filter, struct error *error)
{
    const char *decoder = json_string_value(json_object_get(object, "decoder"));

    *filter = FILTER_ALL;
    filter->decoder = decoder ? alloc_string(decoder) : NULL;
    if (read_shard(json_object_get(object, "shard"), filter, error) < 0 ||
        read_globs(object, "include", &filter->include, error) < 0)
        return error->code;
    return read_globs(object, "exclude", &filter->exclude, error);
}

static void write_globs(json_t *object, const char *key, const struct string_list *list)
{
    if (!list->count)
        return;

    json_t *globs = json_build("[]");
    for (size_t i = 0; i < list->count; i++)
        json_push(globs, json_text(list->items[i]));
    json_put(object, key, globs);
}

void filter_to_json(const struct filter *filter, json_t *object)
{
    bool has_rule = filter->shard_rule != FILTER_ALL.shard_rule;

    if (filter->decoder)
        json_put(object, "decoder", json_text(filter->decoder));
    write_globs(object, "include", &filter->include);
    write_globs(object, "exclude", &filter->exclude);
    if (filter->shard_count > 1 || has_rule)
        json_put(object, "shard",
                 json_build(has_rule ? "[IIs]" : "[II]", (json_int_t)filter->shard,
                            (json_int_t)filter->shard_count, shard_rule_name(filter->shard_rule)));
}
