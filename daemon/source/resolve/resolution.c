#include "daemon/source/resolve/resolution.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/common/alloc.h"
#include "daemon/source/resolve/cursor.h"

enum {
    MOST_CURSORS = 512, /* at a time, so that a huge request leaves room for others */
};

struct walk {
    struct party party;
    void (*done)(void *owner);
    void *owner;

    const char *const *paths; /* or, if NULL, the names in `listing` */
    struct source_entry *entries;
    size_t count;
    size_t started;

    /* A listing is a walk to the directory, a query, and a walk to each name. */
    struct source_list *list;
    struct source_entry directory;
    struct query listing;
};

static void start_cursors(struct walk *walk);

static void walk_end(struct walk *walk)
{
    void (*done)(void *) = walk->done;
    void *owner = walk->owner;

    party_clear(&walk->party);
    query_clear(&walk->listing);
    source_entry_clear(&walk->directory);
    free(walk);
    done(owner);
}

static void fail_listing(struct walk *walk, int status, const char *reason)
{
    if (!reason)
        reason = error_meaning(status);
    error_set(&walk->list->error, status, "%s: %s", walk->list->path, reason);
    walk_end(walk);
}

/* Leaves out the names that have gone meanwhile. A listing that the source cut short is no answer.
 */
static void finish_listing(struct walk *walk)
{
    size_t kept = 0;

    for (size_t i = 0; i < walk->count; i++) {
        const struct source_entry *entry = &walk->entries[i];

        if (entry->status == -ECANCELED ||
            (entry->status == -EHOSTDOWN && walk->party.silent == walk->directory.file.source)) {
            int status = entry->status;

            source_entries_free(walk->entries, walk->count);
            fail_listing(walk, status, NULL);
            return;
        }
    }
    for (size_t i = 0; i < walk->count; i++) {
        if (walk->entries[i].status == -ENOENT && !walk->entries[i].is_link)
            source_entry_clear(&walk->entries[i]);
        else
            walk->entries[kept++] = walk->entries[i];
    }
    walk->list->entries = walk->entries;
    walk->list->count = kept;
    walk_end(walk);
}

static void on_listing(struct query *query)
{
    struct walk *walk = container_of(query, struct walk, listing);

    if (query->status) {
        fail_listing(walk, query->status, query->reason);
        return;
    }
    listing_sort(&query->listing);
    walk->count = query->listing.count;
    walk->entries = alloc_zeroed(walk->count + 1, sizeof *walk->entries);
    start_cursors(walk);
}

static void ask_for_listing(struct walk *walk)
{
    const struct source_entry *directory = &walk->directory;

    if (directory->path && directory->kind != SOURCE_DIRECTORY) {
        fail_listing(walk, -ENOTDIR, NULL);
    } else if (directory->status) {
        fail_listing(walk, directory->status, directory->reason);
    } else {
        walk->listing = (struct query){
            .kind = QUERY_LIST,
            .as = walk->party.as,
            .timeout = walk->party.timeout,
            .path = directory->path,
            .check = walk->list->check_access,
            .done = on_listing,
            .node = {.kind = NODE_DIRECTORY, .file = directory->file},
        };
        route_submit(directory->file.source, &walk->listing);
    }
}

/* Keeps the window full, and moves the request on when it has emptied for good. */
static void start_cursors(struct walk *walk)
{
    for (; walk->started < walk->count && walk->party.active < MOST_CURSORS; walk->started++) {
        struct source_entry *entry = &walk->entries[walk->started];

        if (walk->list)
            cursor_start_name(&walk->party, entry, &walk->listing, walk->started);
        else
            cursor_start_path(&walk->party, entry, walk->paths[walk->started]);
    }
    if (walk->party.active)
        return;
    if (!walk->list)
        walk_end(walk);
    else if (walk->entries)
        finish_listing(walk);
    else
        ask_for_listing(walk);
}

static void on_progress(struct party *party)
{
    start_cursors(container_of(party, struct walk, party));
}

static struct walk *walk_new(struct router *router, const struct identity *as, double timeout,
                             void (*done)(void *owner), void *owner)
{
    struct walk *walk = alloc_one(struct walk);

    walk->done = done;
    walk->owner = owner;
    party_init(&walk->party, router, as, timeout, on_progress);
    router_refresh(router);
    return walk;
}

/* The length of the deepest directory that holds them all. */
static size_t common_directory(const char *const *paths, size_t count)
{
    size_t shared = strlen(paths[0]);

    for (size_t i = 1; i < count; i++)
        while (strncmp(paths[0], paths[i], shared) != 0)
            shared--;

    const char *slash = memrchr(paths[0], '/', shared);
    return slash ? (size_t)(slash - paths[0]) : 0;
}

void walk_resolve(struct router *router, struct source_resolve *request, void (*done)(void *owner),
                  void *owner)
{
    struct walk *walk = walk_new(router, request->as, request->timeout, done, owner);

    if (request->check_names && request->count > 1)
        walk->party.listed_from = common_directory(request->paths, request->count);
    walk->paths = request->paths;
    walk->count = request->count;
    walk->entries = request->entries = alloc_zeroed(request->count + 1, sizeof *walk->entries);
    start_cursors(walk);
}

void walk_list(struct router *router, struct source_list *request, void (*done)(void *owner),
               void *owner)
{
    struct walk *walk = walk_new(router, request->as, request->timeout, done, owner);

    walk->list = request;
    cursor_start_path(&walk->party, &walk->directory, request->path);
    start_cursors(walk);
}
