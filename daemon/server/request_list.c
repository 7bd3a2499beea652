/* A directory, as its source shows it to the client, and where each file in it is. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/catalog/name.h"
#include "daemon/common/alloc.h"
#include "daemon/disk/disk.h"
#include "daemon/server/requests.h"

struct listing {
    struct peer *peer;
    struct principal *as;
    struct source_list list;
    double asked_at;
    size_t position;
    struct task slice;
};

static void append_file(struct peer *peer, const char *name, const struct file_version *version)
{
    const struct file *file = file_find(peer->cache, &version->id);
    bool is_known = file && file_version_equal(&file->at.version, version);
    struct wire_entry entry = {.size = version->size,
                               .pinned = is_known && file->pins,
                               .dataset = file ? file->dataset->id : 0};

    if (is_known && file->segment)
        entry.where = WIRE_IN_RAM;
    else if (disk_has(peer->cache->disk, version))
        entry.where = WIRE_ON_DISK;
    peer_append(peer, &entry, sizeof entry);
    peer_append(peer, name, strlen(name) + 1);
}

static void append_entry(struct peer *peer, const struct source_entry *found)
{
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

static void append_slice(struct task *task)
{
    struct listing *listing = container_of(task, struct listing, slice);
    struct peer *peer = listing->peer;
    struct source_list *list = &listing->list;
    size_t end = MIN(listing->position + SLICE, list->count);

    for (; listing->position < end; listing->position++) {
        struct source_entry *entry = &list->entries[listing->position];

        /* Whoever lists a directory is about to read it, and this is as good as a sweep. */
        name_confirm_listed(listing->as, list->path, entry, listing->asked_at);
        append_entry(peer, entry);
        source_entry_clear(entry);
    }
    if (end < list->count) {
        inbox_post(peer->cache->inbox, task);
        return;
    }
    folder_note_listing(listing->as, list->path, list->count);
    free(list->entries);
    free(listing);
    peer_reply(peer);
}

/* One entry that is no link stands for the directory. */
static void vet(const struct principal *as, struct source_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        struct source_entry *entry = &list->entries[i];

        if (entry->is_link || entry->status < 0)
            continue;
        principal_check_mounts(as, list->path, entry);
        if (entry->status < 0 && entry->kind == SOURCE_FILE)
            error_set(&list->error, entry->status, "%s", entry->reason);
        if (entry->status == 0 || entry->kind == SOURCE_FILE)
            return;
    }
}

static void on_listed(struct source_list *list)
{
    struct listing *listing = container_of(list, struct listing, list);
    struct peer *peer = listing->peer;
    const struct folder *folder = folder_find(listing->as, list->path);

    vet(listing->as, list);
    if (list->error.code == 0) {
        listing->slice.done = append_slice;
        append_slice(&listing->slice);
        return;
    }
    /* In an outage, a directory that is known in full is as good as its files. */
    if (list->error.code == -EHOSTDOWN && folder_is_complete(folder)) {
        list_for_each (name, &folder->names, struct name, in_folder)
            append_file(peer, strrchr(name->path, '/') + 1, &name->file->at.version);
        peer_reply(peer);
    } else {
        peer_fail(peer, &list->error);
    }
    source_entries_free(list->entries, list->count);
    free(listing);
}

void request_list(struct peer *peer)
{
    struct principal *as = peer->client->principal;
    const char *path = peer->body;

    if (!peer_path_is_valid(path)) {
        peer_refuse(peer, -EPROTO, "a listing needs a path in normal form");
        return;
    }

    struct listing *listing = alloc_one(struct listing);
    listing->peer = peer;
    listing->as = as;
    listing->asked_at = clock_now();
    listing->list = (struct source_list){
        .as = &as->identity,
        .path = path,
        .timeout = folder_is_complete(folder_find(as, path)) ? TIMEOUT_SHORT : TIMEOUT_LONG,
        .done = on_listed,
    };
    sources_list(peer->cache->sources, &listing->list);
}
