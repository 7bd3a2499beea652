/* WIRE_LIST: the entries of a directory, and where each file is cached. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/freshness/listing.h"
#include "daemon/common/alloc.h"
#include "daemon/disk/disk.h"
#include "daemon/server/requests.h"

struct list_request {
    struct peer *peer;
    struct client_listing listing;
};

static void append_file(struct peer *peer, const char *name, const struct file_version *version)
{
    const struct file *file = file_find(&peer->cache->catalog, &version->id);
    bool is_known = file && file_version_equal(&file->at.version, version);
    struct wire_entry entry = {.size = version->size,
                               .pinned = is_known && file->pins,
                               .dataset = file ? file->dataset->id : 0};

    if (is_known && file->segment)
        entry.where = WIRE_IN_RAM;
    else if (disk_has(peer->cache->catalog.disk, version))
        entry.where = WIRE_ON_DISK;
    peer_append(peer, &entry, sizeof entry);
    peer_append(peer, name, strlen(name) + 1);
}

static void append_entry(struct client_listing *listing, const struct source_entry *found)
{
    struct peer *peer = container_of(listing, struct list_request, listing)->peer;
    struct wire_entry entry = {.kind = WIRE_OTHER};

    if (found->path && found->kind == SOURCE_FILE) {
        append_file(peer, found->name, &found->file.version);
        return;
    }
    if (found->is_link)
        entry.kind = WIRE_LINK;
    else if (found->kind == SOURCE_DIRECTORY)
        entry.kind = WIRE_DIRECTORY;
    peer_append(peer, &entry, sizeof entry);
    peer_append(peer, found->name, strlen(found->name) + 1);
}

static void reply(struct client_listing *listing, const struct error *error)
{
    struct list_request *request = container_of(listing, struct list_request, listing);

    if (error)
        peer_fail(request->peer, error);
    else
        peer_reply(request->peer);
    free(request);
}

void request_list(struct peer *peer)
{
    if (!peer_path_is_valid(peer->body)) {
        peer_refuse(peer, -EPROTO, "a listing needs a path in normal form");
        return;
    }

    struct list_request *request = alloc_one(struct list_request);
    request->peer = peer;
    request->listing = (struct client_listing){
        .as = peer->client->principal,
        .path = peer->body,
        .found = append_entry,
        .done = reply,
    };
    listing_start(&request->listing);
}
