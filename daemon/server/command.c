#include "daemon/server/command.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"
#include "daemon/server/describe.h"

static struct peer *command_end(struct command *command)
{
    struct peer *peer = command->peer;

    selection_clear(&command->selection);
    failures_clear(&command->failures);
    string_list_clear(&command->targets);
    json_decref(command->request);
    free(command);
    return peer;
}

void command_reply(struct command *command, json_t *reply)
{
    char *text = alloc_check(json_dumps(reply, JSON_COMPACT | JSON_REAL_PRECISION(9)));
    struct peer *peer = command_end(command);

    peer_append(peer, text, strlen(text));
    free(text);
    json_decref(reply);
    peer_reply(peer);
}

void command_fail(struct command *command, const struct error *error)
{
    peer_fail(command_end(command), error);
}

void command_report(struct command *command, json_t *reply)
{
    selection_report_missing(&command->selection, &command->failures);
    describe_failures(&command->failures, reply);
    /* Save first, so that a change that is reported as done survives a crash. */
    state_save(&command->cache->state);
    command_reply(command, reply);
}
