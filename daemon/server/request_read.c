/* WIRE_READ. The reply is sent from the batch's buffer, without another copy. */
#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/fill/read_batch.h"
#include "daemon/common/alloc.h"
#include "daemon/server/requests.h"

struct read_request {
    struct peer *peer;
    const char **paths;
    size_t references; /* one for each range that the reply has not sent yet */
    struct read_batch batch;
    struct read_range ranges[];
};

static void release(const void *bytes, size_t size, void *argument)
{
    struct read_request *request = argument;

    if (--request->references)
        return;
    read_batch_clear(&request->batch);
    free(request->paths);
    free(request);
}

static void reply(struct read_batch *batch)
{
    struct read_request *request = container_of(batch, struct read_request, batch);
    struct peer *peer = request->peer;

    request->references = 1;
    for (size_t i = 0; i < batch->range_count; i++)
        peer_append(peer, &(int32_t){batch->ranges[i].status}, sizeof(int32_t));
    for (size_t i = 0; i < batch->range_count; i++) {
        const struct read_range *range = &batch->ranges[i];

        if (range->status == 0 && range->length) {
            request->references++;
            peer_append_borrowed(peer, range->bytes, range->length, release, request);
        }
    }
    release(NULL, 0, request);
    peer_reply(peer);
}

/* Consecutive ranges of one file share one path, so that it is looked up once. */
static bool decode_ranges(struct read_request *request, const struct wire_range *ranges,
                          const char *end)
{
    struct read_batch *batch = &request->batch;
    const char *paths = (const char *)(ranges + batch->range_count);
    uint64_t bytes = 0;

    for (size_t i = 0; i < batch->range_count; i++) {
        const struct wire_range *range = &ranges[i];

        if (range->length > WIRE_MAX_READ - bytes || range->path >= (size_t)(end - paths))
            return false;
        if (i == 0 || range->path != range[-1].path) {
            if (!peer_name_is_valid(paths + range->path))
                return false;
            request->paths[batch->path_count++] = paths + range->path;
        }
        bytes += range->length;
        request->ranges[i] = (struct read_range){
            .path = batch->path_count - 1,
            .version = range->version,
            .offset = range->offset,
            .length = range->length,
        };
    }
    return true;
}

void request_read(struct peer *peer)
{
    const struct wire_read *message = (const void *)peer->body;
    size_t size = peer->header.size;
    bool is_whole = size >= sizeof *message && message->count <= WIRE_MAX_RANGES &&
                    size >= sizeof *message + message->count * sizeof(struct wire_range);
    size_t count = is_whole ? message->count : 0;
    bool has_known_flags = is_whole && !(message->flags & ~(uint32_t)WIRE_READ_NO_FILL);
    struct read_request *request =
        alloc_zeroed(1, sizeof *request + count * sizeof *request->ranges);

    request->peer = peer;
    request->paths = alloc_zeroed(count, sizeof(char *));
    request->batch = (struct read_batch){
        .client = peer->client,
        .paths = request->paths,
        .ranges = request->ranges,
        .range_count = count,
        .no_fill = is_whole && message->flags & WIRE_READ_NO_FILL,
        .done = reply,
    };
    if (has_known_flags && decode_ranges(request, (const void *)(message + 1), peer->body + size)) {
        read_batch_start(&peer->cache->scheduler, &peer->cache->sweeps, &request->batch);
        return;
    }
    free(request->paths);
    free(request);
    peer_refuse(peer, -EPROTO,
                "a read needs up to %d ranges, of up to %d bytes in all, with paths in normal "
                "form and no unknown flag",
                WIRE_MAX_RANGES, WIRE_MAX_READ);
}
