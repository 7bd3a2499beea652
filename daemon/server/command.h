/* A control request on its way through a verb (docs/protocol.md). */
#pragma once

#include "daemon/cache/jobs/failures.h"
#include "daemon/cache/jobs/job.h"
#include "daemon/common/json.h"
#include "daemon/server/peer.h"

struct command {
    struct peer *peer;
    struct cache *cache;
    struct principal *as;
    json_t *request;

    /* For a verb that has targets: resolved before it is called. */
    struct selection selection;
    struct failures failures;

    /* Private. */
    const struct verb *verb;
    struct task parsing;
    json_error_t parse_error;
};

/* A verb ends in one of these, which frees the command. The reply is taken. */
void command_reply(struct command *command, json_t *reply);
void command_fail(struct command *command, const struct error *error);

/* The same, with `failed` and `failures`, among them each target that is not there. */
void command_report(struct command *command, json_t *reply);

/* Adds a failure for the `count` files under a target that are `what`, if there are any. */
void command_refuse_files(struct command *command, const struct target *target, uint64_t count,
                          int status, const char *what);

static inline bool command_flag(const struct command *command, const char *key)
{
    return json_is_true(json_object_get(command->request, key));
}

void verb_status(struct command *command);
void verb_clients(struct command *command);
void verb_stop(struct command *command);
void verb_warm(struct command *command);
void verb_wait(struct command *command);
void verb_cancel(struct command *command);
void verb_unpin(struct command *command);
void verb_evict(struct command *command);
void verb_refresh(struct command *command);
void verb_verify(struct command *command);
