/* The verbs that are one request and one reply. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "proto/clock.h"
#include "proto/units.h"
#include "tools/featurectl/base/field.h"
#include "tools/featurectl/base/layout.h"
#include "tools/featurectl/base/output.h"
#include "tools/featurectl/remote/remote.h"
#include "tools/featurectl/verbs/verbs.h"

enum {
    STOP_SECONDS = 120, /* the kernel takes a while to free a large arena */
    STOP_POLL_MICROSECONDS = 10000,
};

/*
 * Sends the verb with its targets. Each flag is sent as a key of the same name. `say` prints the
 * reply.
 */
static int carry_out(const struct command *command, void (*say)(const json_t *reply))
{
    json_auto_t *request = remote_new_request(command->verb->name);
    json_auto_t *reply = NULL;
    int status = remote_add_strings(request, "targets", &command->operands);

    for (int id = 0; id < OPTION_COUNT; id++)
        if (command->verb->options & 1U << id && command_option(command, id))
            json_object_set(request, grammar_options[id].name, json_true());
    if (!status)
        status = remote_request(request, &reply);
    if (status)
        return status;
    output_document(reply);
    status = output_failures(reply);
    say(reply);
    return status;
}

static void say_cancelled(const json_t *reply)
{
    if (field_count(reply, "cancelled"))
        output_line("Cancelled %s.", layout_count(field_count(reply, "cancelled"), "job").text);
    else if (!field_count(reply, "failed"))
        output_line("Nothing was being fetched there.");
}

int verb_cancel(const struct command *command)
{
    return carry_out(command, say_cancelled);
}

static void say_unpinned(const json_t *reply)
{
    if (field_count(reply, "unpinned"))
        output_line("Unpinned %s.", layout_count(field_count(reply, "unpinned"), "file").text);
    else if (!field_count(reply, "failed"))
        output_line("Nothing was pinned there.");
}

int verb_unpin(const struct command *command)
{
    return carry_out(command, say_unpinned);
}

static void say_evicted(const json_t *reply)
{
    uint64_t files = field_count(reply, "files");
    uint64_t disk_bytes = field_count(reply, "disk_bytes");

    if (files)
        output_line("Evicted %s.", layout_amount(files, field_count(reply, "bytes")).text);
    if (disk_bytes)
        output_line("Removed %s from the disk tier.", units_size(disk_bytes).text);
    if (!files && !disk_bytes && !field_count(reply, "failed"))
        output_line("Nothing to evict.");
}

int verb_evict(const struct command *command)
{
    if (command_option(command, OPTION_ALL) && command->operands.count)
        return command_misuse(command, "give --all or a TARGET, not both");
    return carry_out(command, say_evicted);
}

static void say_refreshed(const json_t *reply)
{
    if (field_count(reply, "checked") || !field_count(reply, "failed"))
        output_line("Checked %s; %s changed.",
                    layout_count(field_count(reply, "checked"), "file").text,
                    layout_number(field_count(reply, "changed")).text);
}

int verb_refresh(const struct command *command)
{
    return carry_out(command, say_refreshed);
}

/*
 * It checks the process's name too, because the pid may be from another pid namespace. A zombie
 * counts as stopped, because it has released its memory and its socket.
 */
static bool daemon_is_running(uint64_t pid)
{
    char path[64];
    char state = 'Z';

    snprintf(path, sizeof path, "/proc/%" PRIu64 "/stat", pid);
    FILE *stat = fopen(path, "re");
    if (!stat)
        return false;

    bool is_daemon = fscanf(stat, "%*s (featurecached) %c", &state) == 1;
    fclose(stat);
    return is_daemon && state != 'Z';
}

int verb_stop(const struct command *command)
{
    json_auto_t *request = remote_new_request("stop");
    json_auto_t *reply = NULL;
    int status = remote_request(request, &reply);

    if (status)
        return status;
    output_document(reply);

    uint64_t pid = field_count(reply, "pid");
    double deadline = clock_now() + STOP_SECONDS;

    while (daemon_is_running(pid)) {
        if (clock_now() > deadline)
            return output_fail(EXIT_FAILED, "the daemon (pid %" PRIu64 ") is still stopping", pid);
        usleep(STOP_POLL_MICROSECONDS);
    }
    output_line("Stopped the daemon (pid %" PRIu64 ").", pid);
    return EXIT_DONE;
}
