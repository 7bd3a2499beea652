/*
 * Each path goes its own way, and the reply waits for the last. A file that is resident is mapped,
 * or shared first. One that is not is filled if it is small, has no rows or is wanted whole.
 * Whatever remains is described by its table, and the client asks for the rows that it needs.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/fill/fill.h"
#include "daemon/cache/fill/share.h"
#include "daemon/cache/freshness/lookup.h"
#include "daemon/cache/io/probe.h"
#include "daemon/cache/jobs/state.h"
#include "daemon/common/alloc.h"
#include "daemon/server/requests.h"
#include "proto/table.h"

enum {
    SMALL_FILE = 256 << 10, /* costs about as much to fetch as to probe */
    MAX_SHARE_STEPS = 6,
    /* Of files that are parsed whole for one reply, whose tables it holds. The rest ask again. */
    MAX_PARSED_BYTES = 256 << 20,
};

struct open_item {
    struct open *open;
    struct lookup_result *found;
    struct fill_waiter waiter;
    struct probe probe;
    bool tried_fill;
    unsigned share_steps;

    /* The answer: a failure in `found`, a location, or a table that one of these two holds. */
    uint64_t location;
    const struct table *table;
    struct segment *segment;
};

struct open {
    struct peer *peer;
    uint32_t flags;
    struct lookup lookup;
    const char **paths;
    size_t unfinished;
    uint64_t parsed_bytes;
    struct open_item items[];
};

static void release_segment(const void *bytes, size_t size, void *segment)
{
    segment_unref(segment);
}

static void release_table(const void *bytes, size_t size, void *table)
{
    free(table);
}

static void append_item(struct peer *peer, const struct open_item *item)
{
    const struct lookup_result *found = item->found;
    struct wire_opened opened = {.status = found->status, .location = item->location};

    if (found->status < 0) {
        const char *reason = found->reason ? found->reason : error_meaning(found->status);

        opened.size = strlen(reason);
        peer_append(peer, &opened, sizeof opened);
        peer_append(peer, reason, opened.size);
        return;
    }
    /* A file that is only described counts when its rows are read. */
    if (item->tried_fill && item->location)
        client_count_miss(peer->client);
    opened.version = found->access.file->at.version;
    opened.size = item->table ? item->table->size : 0;
    peer_append(peer, &opened, sizeof opened);
    if (item->segment)
        peer_append_borrowed(peer, item->table, opened.size, release_segment, item->segment);
    else if (item->table)
        peer_append_borrowed(peer, item->table, opened.size, release_table, item->probe.table);
}

static void finish_one(struct open *open)
{
    struct peer *peer = open->peer;

    if (--open->unfinished)
        return;
    for (size_t i = 0; i < open->lookup.count; i++)
        append_item(peer, &open->items[i]);
    lookup_clear(&open->lookup);
    free(open->paths);
    free(open);
    state_save_soon(peer->cache);
    peer_reply(peer);
}

static void answer(struct open_item *item, int status)
{
    item->found->status = status;
    finish_one(item->open);
}

static void step(struct open_item *item);

static void on_woken(struct task *task)
{
    struct open_item *item = container_of(task, struct open_item, waiter.waiter.task);
    int status = item->waiter.waiter.status;

    /* Without room it is read through. */
    if (status < 0 && status != -ENOSPC && status != -ECANCELED)
        answer(item, status);
    else
        step(item);
}

static void on_probed(struct probe *probe)
{
    struct open_item *item = container_of(probe, struct open_item, probe);

    item->table = probe->table;
    if (probe->status == -EFBIG)
        step(item);
    else
        answer(item, probe->status);
}

static void begin_probe(struct open_item *item, const struct file_access *access)
{
    uint64_t size = file_size(access->file);
    bool is_whole = item->tried_fill && (access->file->needs_whole_parse || size <= SMALL_FILE);

    if (is_whole && item->open->parsed_bytes > MAX_PARSED_BYTES) {
        answer(item, -ESTALE);
        return;
    }
    item->open->parsed_bytes += is_whole ? size : 0;
    item->probe = (struct probe){.access = access, .may_fetch_all = is_whole, .done = on_probed};
    probe_start(&item->probe);
}

static void step_resident(struct open_item *item, const struct file *file)
{
    struct principal *as = item->found->access.as;
    bool wants_map = !(item->open->flags & WIRE_OPEN_COPY);

    if (wants_map && share_allows(file->segment, as)) {
        item->location = location_make(file->segment->storage->id, file->offset);
        answer(item, 0);
    } else if (wants_map && item->share_steps++ < MAX_SHARE_STEPS &&
               share_request(file->segment, as, &item->waiter.waiter)) {
        return;
    } else if (item->open->flags & WIRE_OPEN_PEEK) {
        answer(item, -ENODATA);
    } else {
        item->segment = segment_ref(file->segment->storage);
        item->table = segment_at(item->segment, file_record(file)->table_offset);
        answer(item, 0);
    }
}

static void step(struct open_item *item)
{
    const struct file_access *access = &item->found->access;
    const struct file *file = access->file;
    uint32_t flags = item->open->flags;

    if (file_is_dropped(file)) {
        answer(item, -ESTALE);
        return;
    }
    client_touch(item->open->peer->client, file->dataset->mark);
    if (file->segment) {
        step_resident(item, file);
    } else if (flags & WIRE_OPEN_PEEK) {
        answer(item, -ENODATA);
    } else if (!item->tried_fill && (flags & WIRE_OPEN_WHOLE || file_size(file) <= SMALL_FILE ||
                                     file->needs_whole_parse || fill_ends_soon(file))) {
        item->tried_fill = true;
        fill_request(access, &item->waiter);
    } else if (file->table) {
        item->table = item->probe.table =
            memcpy(alloc_zeroed(1, file->table->size), file->table, file->table->size);
        answer(item, 0);
    } else {
        begin_probe(item, access);
    }
}

static void on_found(struct lookup *lookup)
{
    struct open *open = container_of(lookup, struct open, lookup);

    open->unfinished = lookup->count + 1;
    for (size_t i = 0; i < lookup->count; i++) {
        struct open_item *item = &open->items[i];

        item->open = open;
        item->found = &lookup->results[i];
        item->waiter =
            (struct fill_waiter){.waiter.task.done = on_woken, .priority = PRIORITY_URGENT};
        if (item->found->status < 0)
            open->unfinished--;
        else
            step(item);
    }
    finish_one(open);
}

/* Returns the paths, which point into the body, or NULL. */
static const char **split_paths(const char *at, const char *end, size_t count)
{
    const char **paths = alloc_zeroed(count, sizeof(char *));
    size_t found = 0;

    for (; found < count && at < end && peer_path_is_valid(at); at += strlen(at) + 1)
        paths[found++] = at;
    if (found == count && at == end)
        return paths;
    free(paths);
    return NULL;
}

void request_open(struct peer *peer)
{
    const struct wire_open *request = (const void *)peer->body;
    size_t size = peer->header.size;
    const char **paths = NULL;

    if (size >= sizeof *request && request->count <= WIRE_MAX_PATHS)
        paths = split_paths((const char *)(request + 1), peer->body + size, request->count);
    if (!paths) {
        peer_refuse(peer, -EPROTO, "an open needs up to %d paths in normal form", WIRE_MAX_PATHS);
        return;
    }

    struct open *open = alloc_zeroed(1, sizeof *open + request->count * sizeof *open->items);
    open->peer = peer;
    open->flags = request->flags;
    open->paths = paths;
    open->lookup = (struct lookup){
        .as = peer->client->principal,
        .paths = paths,
        .count = request->count,
        .check = request->flags & WIRE_OPEN_CHECK,
        .resident_only = request->flags & WIRE_OPEN_PEEK,
        .done = on_found,
    };
    lookup_start(&open->lookup);
}
