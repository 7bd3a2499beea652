/* WIRE_CONTROL: parses the JSON, finds the verb, resolves its targets, and calls it. */
#include <errno.h>
#include <string.h>

#include "daemon/base/pool.h"
#include "daemon/common/alloc.h"
#include "daemon/server/command.h"
#include "daemon/server/requests.h"

/* A request larger than this is parsed on a worker. */
enum { SMALL_REQUEST = 64 << 10 };

enum targeting {
    TARGETS_UNRESOLVED, /* it has none, or resolves them itself */
    TARGETS_OPTIONAL,   /* none means everything */
    TARGETS_REQUIRED,   /* unless `all` is true */
};

static const struct verb {
    const char *name;
    void (*run)(struct command *command);
    enum targeting targeting;
} verbs[] = {
    {"status", verb_status, TARGETS_UNRESOLVED}, {"clients", verb_clients, TARGETS_UNRESOLVED},
    {"stop", verb_stop, TARGETS_UNRESOLVED},     {"warm", verb_warm, TARGETS_UNRESOLVED},
    {"wait", verb_wait, TARGETS_UNRESOLVED},     {"cancel", verb_cancel, TARGETS_REQUIRED},
    {"unpin", verb_unpin, TARGETS_REQUIRED},     {"evict", verb_evict, TARGETS_REQUIRED},
    {"refresh", verb_refresh, TARGETS_OPTIONAL}, {"verify", verb_verify, TARGETS_OPTIONAL},
    {"results", verb_results, TARGETS_OPTIONAL},
};

static void on_resolved(struct selection *selection)
{
    struct command *command = command_of_selection(selection);

    command->verb->run(command);
}

static int prepare(struct command *command, struct error *error)
{
    const char *name = json_string_value(json_object_get(command->request, "verb"));

    if (!command->request)
        return error_set(error, -EPROTO, "a control request is not JSON: %s",
                         command->parse_error.text);
    for (size_t i = 0; name && i < sizeof verbs / sizeof *verbs; i++)
        if (strcmp(name, verbs[i].name) == 0)
            command->verb = &verbs[i];
    if (!command->verb)
        return error_set(error, -EOPNOTSUPP, "there is no verb \"%.64s\"", name ? name : "");
    if (command->cache->catalog.stopping)
        return error_set(error, -EHOSTDOWN, "the daemon is stopping");
    if (command->verb->targeting == TARGETS_UNRESOLVED)
        return 0;

    const json_t *targets = json_object_get(command->request, "targets");
    if (targets && !json_is_array(targets) && !json_is_null(targets))
        return error_set(error, -EINVAL, "targets must be a list");
    if (selection_init(&command->selection, command->as, &command->targets, command->cwd, error) <
        0)
        return error->code;
    if (command->verb->targeting == TARGETS_REQUIRED && command->selection.is_everything &&
        !command_flag(command, "all"))
        return error_set(error, -EINVAL, "%s needs a target", name);
    return 0;
}

static void run_parse(struct task *task)
{
    struct command *command = container_of(task, struct command, parsing);
    const struct peer *peer = command->peer;

    command->request = json_loadb(peer->body, peer->header.size, 0, &command->parse_error);
    command->cwd = json_string_value(json_object_get(command->request, "cwd"));

    const json_t *targets = json_object_get(command->request, "targets");
    for (size_t i = 0; i < json_array_size(targets); i++) {
        const char *target = json_string_value(json_array_get(targets, i));

        /* A target that is not a string gets the same error as an empty one. */
        string_list_add(&command->targets, target ? target : "");
    }
}

static void on_parsed(struct task *task)
{
    struct command *command = container_of(task, struct command, parsing);
    struct error error;

    if (prepare(command, &error) < 0)
        command_fail(command, &error);
    else if (command->verb->targeting == TARGETS_UNRESOLVED)
        command->verb->run(command);
    else
        selection_resolve(&command->selection, on_resolved);
}

void request_control(struct peer *peer)
{
    struct command *command = alloc_one(struct command);

    command->peer = peer;
    command->cache = peer->cache;
    command->as = peer->client->principal;
    command->parsing = (struct task){.run = run_parse, .done = on_parsed};
    if (peer->header.size > SMALL_REQUEST) {
        pool_submit(peer->cache->io.parsers, &command->parsing, PRIORITY_URGENT);
    } else {
        run_parse(&command->parsing);
        on_parsed(&command->parsing);
    }
}
