/* WIRE_OPEN. cache/fill/open_batch.h decides what each path is answered with. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/fill/open_batch.h"
#include "daemon/common/alloc.h"
#include "daemon/server/requests.h"
#include "proto/table.h"

struct open_request {
    struct peer *peer;
    const char **paths;
    struct open_batch batch;
};

static void release_segment(const void *bytes, size_t size, void *segment)
{
    segment_unref(segment);
}

static void release_table(const void *bytes, size_t size, void *table)
{
    heap_table_unref(table);
}

static void append_failure(struct peer *peer, const struct open_result *result)
{
    const char *reason = result->reason ? result->reason : error_meaning(result->status);
    struct wire_opened opened = {
        .status = result->status, .version = result->version, .size = strlen(reason)};

    peer_append(peer, &opened, sizeof opened);
    peer_append(peer, reason, opened.size);
}

static void append_success(struct peer *peer, const struct open_result *result)
{
    struct wire_opened opened = {
        .location = result->location,
        .version = result->version,
        .size = result->table ? result->table->size : 0,
    };

    peer_append(peer, &opened, sizeof opened);
    if (result->table_segment)
        peer_append_borrowed(peer, result->table, opened.size, release_segment,
                             result->table_segment);
    else if (result->table)
        peer_append_borrowed(peer, result->table, opened.size, release_table, result->heap_table);
}

static void reply(struct open_batch *batch)
{
    struct open_request *request = container_of(batch, struct open_request, batch);
    struct peer *peer = request->peer;

    for (size_t i = 0; i < batch->count; i++) {
        if (batch->results[i].status < 0)
            append_failure(peer, &batch->results[i]);
        else
            append_success(peer, &batch->results[i]);
    }
    open_batch_clear(batch);
    free(request->paths);
    free(request);
    state_save_if_due(&peer->cache->state);
    peer_reply(peer);
}

/* Returns the paths, which point into the body, or NULL. */
static const char **split_paths(const char *at, const char *end, size_t count)
{
    const char **paths = alloc_zeroed(count, sizeof(char *));
    size_t found = 0;

    for (; found < count && at < end && peer_name_is_valid(at); at += strlen(at) + 1)
        paths[found++] = at;
    if (found == count && at == end)
        return paths;
    free(paths);
    return NULL;
}

void request_open(struct peer *peer)
{
    const struct wire_open *message = (const void *)peer->body;
    size_t size = peer->header.size;
    const char **paths = NULL;

    if (size >= sizeof *message && message->count <= WIRE_MAX_PATHS)
        paths = split_paths((const char *)(message + 1), peer->body + size, message->count);
    if (!paths) {
        peer_refuse(peer, -EPROTO, "an open needs up to %d paths in normal form", WIRE_MAX_PATHS);
        return;
    }

    struct open_request *request = alloc_one(struct open_request);
    request->peer = peer;
    request->paths = paths;
    request->batch = (struct open_batch){
        .client = peer->client,
        .paths = paths,
        .count = message->count,
        .wants_whole = message->flags & WIRE_OPEN_WHOLE,
        .wants_table = message->flags & WIRE_OPEN_COPY,
        .maps_standalone = message->flags & WIRE_OPEN_MAPS_STANDALONE,
        .no_fill = message->flags & WIRE_OPEN_NO_FILL,
        .must_check = message->flags & WIRE_OPEN_CHECK,
        .mapped_only = message->flags & WIRE_OPEN_PEEK,
        .done = reply,
    };
    open_batch_start(&peer->cache->scheduler, &peer->cache->sweeps, &request->batch);
}
