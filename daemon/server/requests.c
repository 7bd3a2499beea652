#include "daemon/server/requests.h"

#include <errno.h>
#include <string.h>

#include "daemon/cache/catalog/grant.h"

static void request_hello(struct peer *peer)
{
    struct client *client = peer->client;
    struct wire_welcome welcome = {peer->cache->instance};
    struct error error;

    if (client_begin_session(client, &error) < 0) {
        peer_fail(peer, &error);
        return;
    }

    const int fds[WIRE_HELLO_FDS] = {
        [WIRE_FD_INDEX] = client->principal->index.shm.fd,
        [WIRE_FD_LIVE_SET] = peer->cache->arena.live_set.fd,
        [WIRE_FD_REPORT] = client->report.fd,
    };
    peer_append(peer, &welcome, sizeof welcome);
    peer_reply_fds(peer, fds, WIRE_HELLO_FDS);
}

/* Returns how many of `fds` it has set, which is 0 if it needs more than `space`. */
static size_t append_segment(struct peer *peer, const struct cache_segment *segment, int *fds,
                             size_t space)
{
    const struct segment *storage = segment->storage;
    struct wire_segment parts[2] = {
        {storage->id, segment->dataset->mark, storage->shm.size, storage->end}};
    size_t count = storage->standalone ? 2 : 1;

    /* Until its file is resident, a standalone segment's bytes belong to the workers. */
    if (count > space || (storage->standalone && list_is_empty(&segment->files)))
        return 0;
    fds[0] = storage->shm.fd;
    if (storage->standalone) {
        const struct shm *bytes = &storage->standalone->shm;

        parts[0].size = storage->end;
        parts[1] = (struct wire_segment){storage->id, parts[0].mark, bytes->size, bytes->size};
        fds[1] = bytes->fd;
    }
    peer_append(peer, parts, count * sizeof *parts);
    return count;
}

static void request_segments(struct peer *peer)
{
    uint32_t ids[WIRE_MAX_FDS];
    int fds[WIRE_MAX_FDS];
    size_t size = peer->header.size;
    size_t count = 0;

    if (size > sizeof ids || size % sizeof *ids) {
        peer_refuse(peer, -EPROTO, "ask for at most %d segments", WIRE_MAX_FDS);
        return;
    }
    memcpy(ids, peer->body, size);
    for (size_t i = 0; i < size / sizeof *ids; i++) {
        const struct cache_segment *segment = cache_segment_find(&peer->cache->catalog, ids[i]);

        if (segment && grant_allows(segment, peer->client->principal))
            count += append_segment(peer, segment, fds + count, WIRE_MAX_FDS - count);
    }
    peer_reply_fds(peer, fds, count);
}

static bool may_name_a_path(uint16_t type)
{
    return type != WIRE_HELLO && type != WIRE_SEGMENTS && type != WIRE_RELEASE &&
           type != WIRE_MOUNTS;
}

void requests_handle(struct peer *peer)
{
    static void (*const handlers[])(struct peer *) = {
        [WIRE_HELLO] = request_hello,     [WIRE_SEGMENTS] = request_segments,
        [WIRE_OPEN] = request_open,       [WIRE_READ] = request_read,
        [WIRE_LIST] = request_list,       [WIRE_CONTROL] = request_control,
        [WIRE_STAT] = request_stat,       [WIRE_DESCRIPTOR] = request_stat,
        [WIRE_CLAIM] = request_claim,     [WIRE_STORE] = request_store,
        [WIRE_RELEASE] = request_release, [WIRE_MOUNTS] = request_mounts,
    };
    uint16_t type = peer->header.type;

    if (peer->header.status == WIRE_KNOWS_MOUNTS && may_name_a_path(type) &&
        request_awaits_mounts(peer))
        peer_refuse(peer, WIRE_MOUNTS_FIRST, "this process's mounts must be confirmed first");
    else if (type < sizeof handlers / sizeof *handlers && handlers[type])
        handlers[type](peer);
    else
        peer_refuse(peer, -EOPNOTSUPP, "there is no request of type %u", type);
}
