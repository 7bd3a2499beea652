/* `clients` and `stop`, which concern the daemon itself. */
#include <errno.h>
#include <event2/event.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/server/command.h"
#include "daemon/server/server.h"

/* Reads comm and not cmdline, because reading cmdline can block on the process's memory. */
static json_t *command_of(pid_t pid)
{
    char path[32];
    char name[32] = "";

    snprintf(path, sizeof path, "/proc/%d/comm", pid);
    FILE *file = fopen(path, "re");
    if (file) {
        if (fgets(name, sizeof name, file))
            name[strcspn(name, "\n")] = '\0';
        fclose(file);
    }
    return json_text(name);
}

static json_t *describe_process(const struct catalog *catalog, const struct client *session)
{
    uint64_t misses = 0;
    uint64_t copies = 0;
    json_t *description = json_build("{si sI so sf}", "pid", session->pid, "uid",
                                     (json_int_t)session->principal->identity.uid, "command",
                                     command_of(session->pid), "connected_seconds",
                                     clock_now() - session->connected_at);

    list_for_each (client, &catalog->clients, struct client, link) {
        if (client == session || (client->pid && client->pid == session->pid)) {
            misses += client->misses;
            copies += client->copies;
        }
    }
    json_put_count(description, "hits", session->hits & INT64_MAX);
    json_put_count(description, "misses", misses);
    json_put_count(description, "copies", copies);
    json_put_count(description, "mapped_bytes", client_mapped_bytes(session));
    return description;
}

void verb_clients(struct command *command)
{
    struct catalog *catalog = &command->cache->catalog;
    json_t *clients = json_build("[]");

    clients_scan(catalog, 0);
    list_for_each (client, &catalog->clients, struct client, link)
        if (client_is_session(client))
            json_push(clients, describe_process(catalog, client));
    command_reply(command, json_build("{so}", "clients", clients));
}

void verb_stop(struct command *command)
{
    struct error error;

    if (!principal_may_manage(command->as, geteuid())) {
        error_set(&error, -EPERM, "only root or the daemon's owner (uid %u) may stop it",
                  geteuid());
        command_fail(command, &error);
        return;
    }
    if (command->cache->catalog.settings->refuses_hidden_mounts &&
        principal_confinement(command->as)) {
        error_set(&error, -EPERM, "only a process that has the daemon's own mounts may stop it");
        command_fail(command, &error);
        return;
    }
    event_base_loopexit(command->peer->server->loop, NULL);
    command_reply(command, json_build("{si}", "pid", getpid()));
}
