/*
 * Rows that cannot be mapped are fetched side by side into one buffer, and sent from it. Their
 * files are then filled in the background, if they fit.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/fill/fill.h"
#include "daemon/cache/freshness/lookup.h"
#include "daemon/cache/io/buffer_budget.h"
#include "daemon/cache/io/fetch.h"
#include "daemon/common/alloc.h"
#include "daemon/server/requests.h"
#include "proto/buffer.h"

struct range {
    struct read *read;
    const struct wire_range *asked;
    size_t path; /* its place in the lookup */
    int32_t status;
    struct fill_waiter waiter;
    struct fetch fetch;
};

struct read {
    struct peer *peer;
    struct cache *cache;
    struct lookup lookup;
    const char **paths;
    struct buffer_claim claim;
    uint64_t bytes;
    char *buffer;
    size_t holds; /* ranges in flight; then, pieces of the reply that are unsent */
    size_t count;
    struct range ranges[];
};

static void fill_files(const struct read *read)
{
    for (size_t i = 0; i < read->lookup.count; i++)
        if (read->lookup.results[i].status == 0)
            fill_in_background(&read->lookup.results[i].access);
}

static void release(const void *bytes, size_t size, void *argument)
{
    struct read *read = argument;

    if (--read->holds)
        return;
    fill_files(read);
    lookup_clear(&read->lookup);
    buffer_budget_release(read->cache, &read->claim);
    free(read->buffer);
    free(read->paths);
    free(read);
}

static void finish_one(struct read *read)
{
    struct peer *peer = read->peer;

    if (--read->holds)
        return;
    read->holds = 1;
    for (size_t i = 0; i < read->count; i++)
        peer_append(peer, &read->ranges[i].status, sizeof(int32_t));
    for (const struct range *range = read->ranges; range < read->ranges + read->count; range++) {
        if (range->status == 0 && range->fetch.length) {
            read->holds++;
            peer_append_borrowed(peer, range->fetch.buffer, range->fetch.length, release, read);
        }
    }
    release(NULL, 0, read);
    peer_reply(peer);
}

static void on_fetched(struct fetch *fetch)
{
    struct range *range = container_of(fetch, struct range, fetch);

    range->status = fetch->status;
    finish_one(range->read);
}

static void on_filled(struct task *task)
{
    struct range *range = container_of(task, struct range, waiter.waiter.task);

    if (range->waiter.waiter.status == -EHOSTDOWN) {
        range->status = -EHOSTDOWN;
        finish_one(range->read);
    } else {
        fetch_start(&range->fetch);
    }
}

static int check_range(const struct wire_range *asked, const struct lookup_result *found)
{
    /* An open gives the cause in words. */
    if (found->status < 0)
        return found->status == -EHOSTDOWN ? -EHOSTDOWN : -ESTALE;
    if (file_is_dropped(found->access.file) ||
        !file_version_equal(&found->access.file->at.version, &asked->version))
        return -ESTALE;
    if (asked->offset > asked->version.size || asked->length > asked->version.size - asked->offset)
        return -ERANGE;
    return 0;
}

static void start_range(struct range *range, char *buffer)
{
    struct read *read = range->read;
    const struct lookup_result *found = &read->lookup.results[range->path];

    range->status = read->buffer ? check_range(range->asked, found) : -ENOMEM;
    if (range->status < 0)
        return;

    const struct file *file = found->access.file;
    read->holds++;
    client_touch(read->peer->client, file->dataset->mark);
    range->fetch = (struct fetch){
        .access = &found->access,
        .offset = range->asked->offset,
        .length = range->asked->length,
        .buffer = buffer,
        .priority = PRIORITY_URGENT,
        .done = on_fetched,
    };
    if (fill_ends_soon(file)) {
        range->waiter =
            (struct fill_waiter){.waiter.task.done = on_filled, .priority = PRIORITY_URGENT};
        fill_request(&found->access, &range->waiter);
    } else {
        fetch_start(&range->fetch);
    }
}

static void on_buffer_granted(struct task *task)
{
    struct read *read = container_of(task, struct read, claim.task);
    uint64_t offset = 0;

    read->buffer = buffer_allocate(read->bytes);
    read->holds = 1;
    for (size_t i = 0; i < read->count; i++) {
        start_range(&read->ranges[i], read->buffer ? read->buffer + offset : NULL);
        offset += read->ranges[i].asked->length;
    }
    /* A batch's rows have the link to themselves. One file's fill starts now, for others to join.
     */
    if (read->lookup.count == 1)
        fill_files(read);
    finish_one(read);
}

static void on_found(struct lookup *lookup)
{
    struct read *read = container_of(lookup, struct read, lookup);

    for (size_t i = 0; i < lookup->count; i++)
        client_count_miss(read->peer->client);
    read->claim.task.done = on_buffer_granted;
    buffer_budget_claim(read->cache, &read->claim, read->bytes);
}

/* Neighbours with one path share a lookup. */
static bool take_ranges(struct read *read, const struct wire_range *ranges, const char *end)
{
    const char *paths = (const char *)(ranges + read->count);

    for (size_t i = 0; i < read->count; i++) {
        const struct wire_range *asked = &ranges[i];

        if (asked->length > WIRE_MAX_READ - read->bytes || asked->path >= (size_t)(end - paths))
            return false;
        if (i == 0 || asked->path != asked[-1].path) {
            if (!peer_path_is_valid(paths + asked->path))
                return false;
            read->paths[read->lookup.count++] = paths + asked->path;
        }
        read->bytes += asked->length;
        read->ranges[i] =
            (struct range){.read = read, .asked = asked, .path = read->lookup.count - 1};
    }
    return true;
}

void request_read(struct peer *peer)
{
    const struct wire_read *request = (const void *)peer->body;
    size_t size = peer->header.size;
    bool is_whole = size >= sizeof *request && request->count <= WIRE_MAX_RANGES &&
                    size >= sizeof *request + request->count * sizeof(struct wire_range);
    size_t count = is_whole ? request->count : 0;
    struct read *read = alloc_zeroed(1, sizeof *read + count * sizeof *read->ranges);

    read->peer = peer;
    read->cache = peer->cache;
    read->count = count;
    read->paths = alloc_zeroed(count, sizeof(char *));
    read->lookup =
        (struct lookup){.as = peer->client->principal, .paths = read->paths, .done = on_found};
    if (is_whole && take_ranges(read, (const void *)(request + 1), peer->body + size)) {
        lookup_start(&read->lookup);
        return;
    }
    free(read->paths);
    free(read);
    peer_refuse(peer, -EPROTO,
                "a read needs up to %d ranges, of up to %d bytes in all, with paths in normal "
                "form",
                WIRE_MAX_RANGES, WIRE_MAX_READ);
}
