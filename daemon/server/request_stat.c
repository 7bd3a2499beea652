/* WIRE_STAT, and WIRE_DESCRIPTOR, which also caches the file (cache/fill/whole_open.h). */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/cache/fill/whole_open.h"
#include "daemon/cache/freshness/lookup.h"
#include "daemon/common/alloc.h"
#include "daemon/server/requests.h"

struct stat_request {
    struct peer *peer;
    const char *path;
    struct lookup lookup;
    struct whole_open open;
};

static void request_free(struct stat_request *request)
{
    lookup_clear(&request->lookup);
    free(request);
}

static void refuse(struct stat_request *request, int status, const char *reason)
{
    struct peer *peer = request->peer;
    struct error error;

    error_set(&error, status, "%s", reason ? reason : error_meaning(status));
    request_free(request);
    peer_fail(peer, &error);
}

/* Takes `fd`, which may be -1. */
static void reply(struct stat_request *request, const struct file *file, int fd)
{
    struct peer *peer = request->peer;
    struct wire_stat stat = {
        .version = file->at.version,
        .attributes = *file_source_attributes(file),
        .is_resident = file->segment != NULL,
        .was_fetched = request->open.was_fetched,
    };

    request_free(request);
    state_save_if_due(&peer->cache->state);
    peer_append(peer, &stat, sizeof stat);
    peer_reply_fds(peer, &fd, fd >= 0);
    if (fd >= 0)
        close(fd);
}

/* The daemon opens the new fd, because another user could not open a file in --arena-dir. */
static void on_opened(struct whole_open *open, int status)
{
    struct stat_request *request = container_of(open, struct stat_request, open);
    const struct file *file = open->access->file;

    if (status < 0) {
        refuse(request, status, NULL);
        return;
    }

    struct standalone *standalone = file->segment ? file->segment->storage->standalone : NULL;
    int fd = standalone ? standalone_open(standalone) : -1;
    if (standalone && fd < 0)
        refuse(request, -EHOSTDOWN, "the daemon cannot open another fd");
    else
        reply(request, file, fd);
}

static void on_found(struct lookup *lookup)
{
    struct stat_request *request = container_of(lookup, struct stat_request, lookup);
    const struct lookup_result *found = lookup->results;
    struct peer *peer = request->peer;

    if (found->status < 0) {
        refuse(request, found->status, found->reason);
    } else if (!file_source_attributes(found->access.file)->mode) {
        /* Its record is of format 1, and the source has been down since the daemon started. */
        refuse(request, -EHOSTDOWN, NULL);
    } else if (peer->header.type == WIRE_STAT) {
        reply(request, found->access.file, -1);
    } else {
        request->open = (struct whole_open){
            .client = peer->client, .access = &found->access, .done = on_opened};
        whole_open_start(&peer->cache->scheduler, &request->open);
    }
}

void request_stat(struct peer *peer)
{
    const struct wire_open *message = (const void *)peer->body;
    size_t size = peer->header.size;
    const char *path = size > sizeof *message ? (const char *)(message + 1) : NULL;

    if (!path || message->count != 1 || sizeof *message + strlen(path) + 1 != size ||
        !peer_path_is_valid(path)) {
        peer_refuse(peer, -EPROTO, "that request needs one path in normal form");
        return;
    }

    struct stat_request *request = alloc_one(struct stat_request);
    request->peer = peer;
    request->path = path;
    request->lookup = (struct lookup){
        .as = peer->client->principal,
        .paths = &request->path,
        .count = 1,
        .check = message->flags & WIRE_OPEN_CHECK,
        .done = on_found,
    };
    lookup_start(&peer->cache->sweeps, &request->lookup);
}
