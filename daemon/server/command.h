/*
 * A command is one WIRE_CONTROL request (docs/protocol.md). Its verb's function decodes the JSON,
 * calls the cache, and encodes the reply.
 */
#pragma once

#include "daemon/common/json.h"
#include "daemon/server/peer.h"

struct command {
    struct peer *peer;
    struct cache *cache;
    struct principal *as;
    json_t *request;
    struct string_list targets;
    const char *cwd; /* or NULL */

    /* If the table of verbs says so, the targets are resolved before the verb is called. */
    struct selection selection;
    struct failures failures;

    /* Private. */
    const struct verb *verb;
    struct task parsing;
    json_error_t parse_error;
};

/* A verb ends by calling one of these, which frees the command and takes the reply. */
void command_reply(struct command *command, json_t *reply);
void command_fail(struct command *command, const struct error *error);

/* Adds `failed` and `failures`, including targets that do not exist, and then replies. */
void command_report(struct command *command, json_t *reply);

static inline struct command *command_of_selection(const struct selection *selection)
{
    return container_of(selection, struct command, selection);
}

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
void verb_results(struct command *command);
