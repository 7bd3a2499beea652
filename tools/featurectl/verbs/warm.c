/* warm, pin and verify: build the request, follow its job, and say how it ended. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "daemon/common/alloc.h"
#include "proto/path.h"
#include "proto/units.h"
#include "tools/featurectl/base/field.h"
#include "tools/featurectl/base/output.h"
#include "tools/featurectl/remote/job.h"
#include "tools/featurectl/remote/remote.h"
#include "tools/featurectl/verbs/list_file.h"
#include "tools/featurectl/verbs/verbs.h"

static int set_shard(const struct command *command, json_t *request, const char *text)
{
    char *slash;
    char *end = NULL;
    long index = strtol(text, &slash, 10);
    long count = slash > text && *slash == '/' ? strtol(slash + 1, &end, 10) : 0;

    if (!end || *end || index < 0 || index >= count || count > INT32_MAX)
        return command_misuse(command, "--shard %s: give I/N, with I from 0 to N-1, such as 0/4",
                              text);
    json_object_set_new(request, "shard", json_pack("[ii]", (int)index, (int)count));
    return EXIT_DONE;
}

/* The rule is part of "shard", so that a daemon that does not know rules refuses the request. */
static int set_shard_rule(const struct command *command, json_t *request, const char *text)
{
    json_t *shard = json_object_get(request, "shard");
    int rule = shard_rule_named(text);

    if (rule < 0)
        return command_misuse(command, "--shard-by %s: give " SHARD_RULE_NAMES, text);
    if (!shard)
        return command_misuse(command, "--shard-by needs --shard I/N");
    if (rule != SHARD_BY_PREFIX)
        json_array_append_new(shard, json_string(text));
    return EXIT_DONE;
}

static int set_rate(const struct command *command, json_t *request, const char *text)
{
    struct error error;
    uint64_t rate;

    if (units_parse_size(text, 0, &rate, &error))
        return command_misuse(command, "--rate: %s", error.text);
    if (rate)
        json_object_set_new(request, "rate", json_integer((json_int_t)rate));
    return EXIT_DONE;
}

static int set_ttl(const struct command *command, json_t *request, const char *text)
{
    struct error error;
    double seconds;

    if (!field_flag(request, "pin"))
        return command_misuse(command, "--ttl is how long a pin lasts, so it needs --pin");
    if (units_parse_time(text, &seconds, &error))
        return command_misuse(command, "--ttl: %s", error.text);
    if (seconds == 0)
        return command_misuse(command, "--ttl must be more than 0; leave it out to pin for good");
    json_object_set_new(request, "ttl", json_real(seconds));
    return EXIT_DONE;
}

static int set_tier(const struct command *command, json_t *request, const char *text)
{
    bool disk = strcasecmp(text, "disk") == 0;

    if (!disk && strcasecmp(text, "ram") != 0)
        return command_misuse(command, "--to takes ram or disk, not \"%s\"", text);
    if (disk && field_flag(request, "pin"))
        return command_misuse(command, "a pin holds RAM, so --pin cannot go with --to disk");
    json_object_set_new(request, "to", json_string(disk ? "disk" : "ram"));
    return EXIT_DONE;
}

static int set_name(const struct command *command, json_t *request, const char *text)
{
    if (json_object_set_new(request, "name", json_string(text)))
        return command_misuse(command, "--name %s is not UTF-8", text);
    return EXIT_DONE;
}

static int set_options(const struct command *command, json_t *request)
{
    static const struct {
        enum option_id option;
        int (*set)(const struct command *command, json_t *request, const char *text);
    } setters[] = {{OPTION_SHARD, set_shard}, {OPTION_SHARD_BY, set_shard_rule},
                   {OPTION_RATE, set_rate},   {OPTION_TTL, set_ttl},
                   {OPTION_TO, set_tier},     {OPTION_NAME, set_name}};

    for (size_t i = 0; i < sizeof setters / sizeof *setters; i++) {
        const char *text = command_option(command, setters[i].option);

        if (text && setters[i].set(command, request, text))
            return EXIT_USAGE;
    }
    if (command_option(command, OPTION_DRY_RUN))
        json_object_set(request, "dry_run", json_true());
    if (remote_add_strings(request, "include", &command->options[OPTION_INCLUDE]))
        return EXIT_USAGE;
    return remote_add_strings(request, "exclude", &command->options[OPTION_EXCLUDE]) ? EXIT_USAGE
                                                                                     : 0;
}

static int set_targets(const struct command *command, json_t *request)
{
    const struct string_list *lists = &command->options[OPTION_FROM_LIST];
    struct string_list listed = {0};
    struct error error;
    int status = remote_add_strings(request, "targets", &command->operands);

    for (size_t i = 0; !status && i < lists->count; i++)
        if (list_file_read(lists->items[i], &listed, &error))
            status = output_fail(EXIT_FAILED, "--from-list: %s", error.text);
    if (!status)
        status = remote_add_strings(request, "targets", &listed);
    string_list_clear(&listed);
    return status;
}

/* The command that cancels this warm, quoted so that it can be pasted into a shell. */
static char *cancel_command(const json_t *request)
{
    static const char plain[] = "%+,-./0123456789:=@ABCDEFGHIJKLMNOPQRSTUVWXYZ_"
                                "abcdefghijklmnopqrstuvwxyz";
    const json_t *targets = json_object_get(request, "targets");
    const char *target = field_text(request, "name");

    if (!*target && json_array_size(targets) == 1)
        target = json_string_value(json_array_get(targets, 0));
    if (!*target || *target == '-' || strchr(target, '\''))
        return alloc_string("featurectl cancel NAME (as status shows it)");

    const char *quote = target[strspn(target, plain)] ? "'" : "";
    return alloc_printf("featurectl cancel %s%s%s", quote, target, quote);
}

static int report_going_on(const json_t *request, int status)
{
    char *cancel = cancel_command(request);

    if (status) {
        output_fail(status, "interrupted, but the daemon carries on");
        output_note("to stop it: %s", cancel);
    } else {
        output_line("The daemon is fetching in the background.");
        output_line("  To follow it:  featurectl status --watch");
        output_line("  To stop it:    %s", cancel);
    }
    free(cancel);
    return status;
}

static struct piece amount(const json_t *job, const char *files, const char *bytes)
{
    return layout_amount(field_count(job, files), field_count(job, bytes));
}

static void report_done(const json_t *job, const char *did, const char *place)
{
    struct piece done = amount(job, "done_files", "done_bytes");
    uint64_t fetched = field_count(job, "fetched_bytes");
    double seconds = field_real(job, "seconds");

    if (!field_count(job, "done_files"))
        return;
    if (!fetched)
        output_line("%s %s%s; nothing had to be fetched.", did, done.text, place);
    else if (fetched >= field_count(job, "done_bytes"))
        output_line("%s %s%s in %s, at %s.", did, done.text, place, units_time(seconds).text,
                    layout_rate(fetched, seconds).text);
    else
        output_prose("", 0, "%s %s%s in %s; fetched %s at %s.", did, done.text, place,
                     units_time(seconds).text, units_size(fetched).text,
                     layout_rate(fetched, seconds).text);
}

static int report_unfit(const json_t *job, bool dry_run)
{
    uint64_t all = field_count(job, "bytes");
    uint64_t fitted = all - field_count(job, "unfit_bytes");

    output_fail(EXIT_FAILED, "only %s of %s (%d%%) %s; no room for %s", units_size(fitted).text,
                units_size(all).text, layout_percent(fitted, all), dry_run ? "would fit" : "fits",
                layout_count(field_count(job, "unfit_files"), "file").text);
    output_note("the rest is read on demand; 'featurectl doctor PATH' has advice");
    return EXIT_FAILED;
}

static int report_warm(const json_t *request, const json_t *job)
{
    bool dry_run = field_flag(request, "dry_run");
    bool pin = field_flag(request, "pin");
    bool to_disk = strcmp(field_text(request, "to"), "disk") == 0;
    bool fits = !field_count(job, "unfit_files") && !field_count(job, "unfit_bytes");
    int status = output_failures(job);

    if (*field_text(job, "refusal"))
        return output_fail(EXIT_FAILED, "%s", field_text(job, "refusal"));
    if (strcmp(field_text(job, "state"), "cancelled") == 0)
        return output_fail(EXIT_FAILED, "cancelled after %s",
                           amount(job, "done_files", "done_bytes").text);

    if (!field_count(job, "files") && !status)
        output_line("Found no file to %s.", pin ? "pin" : "warm");
    else if (dry_run && field_count(job, "files"))
        output_line("Would %s %s%s.", pin ? "pin" : "warm", amount(job, "files", "bytes").text,
                    fits ? "; there is room" : "");
    else if (!dry_run)
        report_done(job, pin ? "Pinned" : "Warmed", to_disk ? " to disk" : "");
    return fits ? status : report_unfit(job, dry_run);
}

static int fetch(const struct command *command, bool pin)
{
    json_auto_t *request = remote_new_request("warm");
    json_auto_t *job = NULL;

    json_object_set(request, "pin", json_boolean(pin));
    int status = set_options(command, request);
    if (!status)
        status = set_targets(command, request);
    if (status)
        return status;

    remote_may_start_daemon();
    status = remote_request(request, &job);
    if (status)
        return status;

    bool detach = command_option(command, OPTION_NO_WAIT) && !field_flag(request, "dry_run");
    status = detach ? job_wait(&job, JOB_FIRST_WAIT_SECONDS) : job_follow(&job);
    output_document(job);
    if (status > 0)
        return status;
    return job_has_ended(job) ? report_warm(request, job) : report_going_on(request, status);
}

int verb_warm(const struct command *command)
{
    return fetch(command, command_option(command, OPTION_PIN));
}

int verb_pin(const struct command *command)
{
    return fetch(command, true);
}

int verb_verify(const struct command *command)
{
    json_auto_t *request = remote_new_request("verify");
    json_auto_t *job = NULL;
    int status = remote_add_strings(request, "targets", &command->operands);

    if (!status)
        status = remote_request(request, &job);
    if (!status)
        status = job_follow(&job);
    output_document(job);
    if (status)
        return status < 0 ? output_fail(status, "interrupted") : status;

    status = output_failures(job);
    if (strcmp(field_text(job, "state"), "cancelled") == 0)
        return output_fail(EXIT_FAILED, "cancelled");
    if (status)
        output_line("%s failed the comparison with the source.",
                    layout_count(field_count(job, "failed"), "file").text);
    else if (field_count(job, "files"))
        output_line("Compared %s with the source: no difference.",
                    amount(job, "done_files", "done_bytes").text);
    else
        output_line("Nothing is cached to compare.");
    return status;
}
