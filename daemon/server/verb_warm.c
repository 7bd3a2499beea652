/* `warm`: checks the request's keys, and starts the job. */
#include <errno.h>
#include <string.h>

#include "daemon/cache/jobs/filter_json.h"
#include "daemon/cache/jobs/warm.h"
#include "daemon/server/command.h"
#include "daemon/server/describe.h"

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

static int read_name(const json_t *request, const char **name, struct error *error)
{
    const json_t *value = json_object_get(request, "name");

    *name = json_string_value(value);
    if (is_given(value) && (!*name || !**name || **name == '/' || strlen(*name) > MAX_NAME_LENGTH))
        return error_set(error, -EINVAL,
                         "a dataset's name has 1 to %d bytes, and no slash in front",
                         MAX_NAME_LENGTH);
    return 0;
}

static int read_options(const struct command *command, struct warm_options *options,
                        struct error *error)
{
    const json_t *to = json_object_get(command->request, "to");
    const char *tier = json_is_string(to) ? json_string_value(to) : "";
    double rate;

    *options = (struct warm_options){
        .to_disk = strcmp(tier, "disk") == 0,
        .standalone = command_flag(command, "standalone"),
        .dry_run = command_flag(command, "dry_run"),
        .pin = command_flag(command, "pin"),
        .holder = command_flag(command, "while_connected") ? command->peer->client : NULL,
    };
    if (is_given(to) && !options->to_disk && strcmp(tier, "ram") != 0)
        return error_set(error, -EINVAL, "a warm goes to \"ram\" or to \"disk\"");
    if (options->to_disk && options->pin)
        return error_set(error, -EINVAL, "a pin holds files in RAM, so it cannot go to disk");
    if (read_number(command->request, "rate", 0x1p60, &rate, error) < 0 ||
        read_number(command->request, "ttl", 1e9, &options->ttl, error) < 0)
        return error->code;
    options->rate = (uint64_t)rate;
    return 0;
}

static int decode(const struct command *command, struct warm_request *request,
                  struct filter *filter, struct error *error)
{
    *request = (struct warm_request){
        .as = command->as, .targets = &command->targets, .cwd = command->cwd, .filter = filter};
    if (!command->targets.count)
        return error_set(error, -EINVAL, "there is nothing to warm: name a file or a directory");
    if (read_name(command->request, &request->name, error) < 0 ||
        read_options(command, &request->options, error) < 0)
        return error->code;
    return filter_from_json(command->request, filter, error);
}

void verb_warm(struct command *command)
{
    struct warm_request request;
    struct filter filter = FILTER_ALL;
    struct error error;
    struct job *job;

    if (decode(command, &request, &filter, &error) < 0 ||
        warm_start(&command->cache->jobs, &request, &job, &error) < 0)
        command_fail(command, &error);
    else
        command_reply(command, describe_job(job));
    filter_clear(&filter);
}
