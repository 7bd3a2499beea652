#include "daemon/source/query.h"

#include <stdlib.h>

#include "daemon/common/alloc.h"
#include "proto/path.h"

/* Ids are stored across restarts, so this uses path_hash(), which is the same in every run. */
void node_identify(struct node *node, uint64_t issuer, const void *handle, size_t size)
{
    struct path_hash of_handle = path_hash(handle, size);
    const uint64_t parts[] = {issuer, of_handle.low, of_handle.high};
    uint64_t hash = path_hash((const char *)parts, sizeof parts).high;

    node->file.version.id.volume =
        (uint64_t)FILE_ID_TAG << FILE_ID_HASH_BITS | hash >> (64 - FILE_ID_HASH_BITS);
}

bool node_is_version(const struct node *node, const struct file_version *version)
{
    struct file_version found = node->file.version;

    /* Removing a file's last name changes its ctime, but not its bytes. */
    if (node->unlinked)
        found.ctime_ns = version->ctime_ns;
    return node->kind == NODE_FILE && file_version_equal(&found, version);
}

bool node_is_complete(const struct node *node, bool check)
{
    if (node->kind == NODE_FILE || node->kind == NODE_DIRECTORY)
        return node->checked || !check;
    return node->kind == NODE_OTHER;
}

struct node *listing_add(struct listing *listing, const char *name)
{
    if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || strchr(name, '/'))
        return NULL;
    listing->items = alloc_grow(listing->items, listing->count, sizeof *listing->items);

    struct listing_item *item = &listing->items[listing->count++];
    *item = (struct listing_item){.name = alloc_string(name)};
    return &item->node;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct listing_item *)a)->name, ((const struct listing_item *)b)->name);
}

void listing_sort(struct listing *listing)
{
    struct listing_item *items = listing->items;
    size_t kept = 1;

    if (!listing->count)
        return;
    qsort(items, listing->count, sizeof *items, by_name);
    for (size_t i = 1; i < listing->count; i++) {
        if (by_name(&items[kept - 1], &items[i]) == 0)
            free(items[i].name);
        else
            items[kept++] = items[i];
    }
    listing->count = kept;
}

void listing_clear(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free(listing->items[i].name);
    free(listing->items);
    *listing = (struct listing){0};
}

void query_finish(struct query *query, int status, const char *reason)
{
    query->status = status;
    if (reason) {
        free(query->reason);
        query->reason = alloc_string(reason);
    }
    inbox_post(query->inbox, &query->task);
}

void query_clear(struct query *query)
{
    free(query->target);
    free(query->reason);
    query->target = query->reason = NULL;
    listing_clear(&query->listing);
}
