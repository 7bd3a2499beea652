#include "daemon/cache/jobs/warm_options.h"

#include <errno.h>
#include <string.h>

enum { MAX_NAME_LENGTH = 255 };

static bool is_given(const json_t *value)
{
    return value && !json_is_null(value);
}

static int read_number(const json_t *request, const char *key, double limit, double *number,
                       struct error *error)
{
    const json_t *value = json_object_get(request, key);

    *number = json_number_value(value);
    if (is_given(value) && (!json_is_number(value) || *number < 0 || *number > limit))
        return error_set(error, -EINVAL, "%s must be a number from 0 to %.0f", key, limit);
    return 0;
}

int warm_options_read(const json_t *request, struct warm_options *options, struct error *error)
{
    const json_t *name = json_object_get(request, "name");
    const json_t *to = json_object_get(request, "to");
    const char *tier = json_is_string(to) ? json_string_value(to) : "";
    double rate;

    *options = (struct warm_options){
        .name = json_string_value(name),
        .pin = json_is_true(json_object_get(request, "pin")),
        .while_connected = json_is_true(json_object_get(request, "while_connected")),
        .dry_run = json_is_true(json_object_get(request, "dry_run")),
        .to_disk = strcmp(tier, "disk") == 0,
    };
    if (!json_array_size(json_object_get(request, "targets")))
        return error_set(error, -EINVAL, "there is nothing to warm: name a file or a directory");
    if (is_given(name) && (!options->name || !options->name[0] || options->name[0] == '/' ||
                           json_string_length(name) > MAX_NAME_LENGTH))
        return error_set(error, -EINVAL,
                         "a dataset's name has 1 to %d bytes, and no slash in front",
                         MAX_NAME_LENGTH);
    if (is_given(to) && !options->to_disk && strcmp(tier, "ram") != 0)
        return error_set(error, -EINVAL, "a warm goes to \"ram\" or to \"disk\"");
    if (options->to_disk && options->pin)
        return error_set(error, -EINVAL, "a pin holds files in RAM, so it cannot go to disk");
    if (read_number(request, "rate", 0x1p60, &rate, error) < 0 ||
        read_number(request, "ttl", 1e9, &options->ttl, error) < 0)
        return error->code;
    options->rate = (uint64_t)rate;
    return filter_init(&options->filter, request, error);
}
