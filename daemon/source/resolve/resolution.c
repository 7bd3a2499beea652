#include "daemon/source/resolve/resolution.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/common/alloc.h"
#include "daemon/source/mount_view.h"
#include "daemon/source/resolve/cursor.h"

enum {
    MAX_CURSORS = 512, /* for one request, so that a huge one does not delay the others */
};

struct resolution {
    struct cursor_group group;
    void (*done)(void *owner);
    void *owner;

    const char *const *paths; /* or, if NULL, the names in `listing` */
    struct source_entry *entries;
    size_t count;
    size_t started;

    /* A listing has three stages: resolve the directory, list it, and resolve each name in it. */
    struct source_list *list;
    bool uses_known_directory; /* the first stage was skipped */
    struct source_entry directory;
    struct query listing;
};

static void start_cursors(struct resolution *resolution);

static void resolution_end(struct resolution *resolution)
{
    void (*done)(void *) = resolution->done;
    void *owner = resolution->owner;

    cursor_group_clear(&resolution->group);
    query_clear(&resolution->listing);
    source_entry_clear(&resolution->directory);
    free(resolution);
    done(owner);
}

static void fail_listing(struct resolution *resolution, int status, const char *reason)
{
    if (!reason)
        reason = error_meaning(status);
    error_set(&resolution->list->error, status, "%s: %s", resolution->list->path, reason);
    resolution_end(resolution);
}

/*
 * Leaves out the names that were deleted since the directory was listed. If the directory's source
 * timed out, or the daemon is stopping, the whole listing fails.
 */
static void finish_listing(struct resolution *resolution)
{
    size_t kept = 0;

    for (size_t i = 0; i < resolution->count; i++) {
        const struct source_entry *entry = &resolution->entries[i];

        if (entry->status == -ECANCELED ||
            (entry->status == -EHOSTDOWN &&
             resolution->group.timed_out_source == resolution->directory.file.source)) {
            int status = entry->status;

            source_entries_free(resolution->entries, resolution->count);
            fail_listing(resolution, status, NULL);
            return;
        }
    }
    for (size_t i = 0; i < resolution->count; i++) {
        if (resolution->entries[i].status == -ENOENT && !resolution->entries[i].is_link)
            source_entry_clear(&resolution->entries[i]);
        else
            resolution->entries[kept++] = resolution->entries[i];
    }
    resolution->list->entries = resolution->entries;
    resolution->list->count = kept;
    resolution_end(resolution);
}

static void resolve_directory(struct resolution *resolution)
{
    resolution->uses_known_directory = false;
    cursor_start_path(&resolution->group, &resolution->directory, resolution->list->path);
    start_cursors(resolution);
}

static void on_listing(struct query *query)
{
    struct resolution *resolution = container_of(query, struct resolution, listing);

    if (query->status == -ESTALE && resolution->uses_known_directory) {
        query_clear(query);
        source_entry_clear(&resolution->directory);
        resolve_directory(resolution);
        return;
    }
    if (query->status) {
        fail_listing(resolution, query->status, query->reason);
        return;
    }
    listing_sort(&query->listing);
    resolution->count = query->listing.count;
    resolution->entries = alloc_zeroed(resolution->count + 1, sizeof *resolution->entries);
    start_cursors(resolution);
}

static void ask_for_listing(struct resolution *resolution)
{
    const struct source_entry *directory = &resolution->directory;

    if (directory->path && directory->kind != SOURCE_DIRECTORY) {
        fail_listing(resolution, -ENOTDIR, NULL);
    } else if (directory->status) {
        fail_listing(resolution, directory->status, directory->reason);
    } else {
        resolution->listing = (struct query){
            .kind = QUERY_LIST,
            .as = resolution->group.as,
            .timeout = resolution->group.timeout,
            .path = directory->path,
            .check = resolution->list->check_access,
            .pace = resolution->group.pace,
            .done = on_listing,
            .node = {.kind = NODE_DIRECTORY, .file = directory->file},
        };
        route_submit(directory->file.source, &resolution->listing);
    }
}

/*
 * Starts cursors up to the limit. When the last one has finished, begins the request's next stage.
 */
static void start_cursors(struct resolution *resolution)
{
    for (; resolution->started < resolution->count && resolution->group.active < MAX_CURSORS;
         resolution->started++) {
        struct source_entry *entry = &resolution->entries[resolution->started];

        if (resolution->list)
            cursor_start_name(&resolution->group, entry,
                              source_entry_client_path(&resolution->directory),
                              &resolution->listing, resolution->started);
        else
            cursor_start_path(&resolution->group, entry, resolution->paths[resolution->started]);
    }
    if (resolution->group.active)
        return;
    if (!resolution->list)
        resolution_end(resolution);
    else if (resolution->entries)
        finish_listing(resolution);
    else
        ask_for_listing(resolution);
}

static void on_progress(struct cursor_group *group)
{
    start_cursors(container_of(group, struct resolution, group));
}

static struct resolution *resolution_new(struct router *router, const struct identity *as,
                                         double timeout, void (*done)(void *owner), void *owner)
{
    struct resolution *resolution = alloc_one(struct resolution);

    resolution->done = done;
    resolution->owner = owner;
    cursor_group_init(&resolution->group, router, as, timeout, on_progress);
    return resolution;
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

void resolution_start_paths(struct router *router, struct source_resolve *request,
                            void (*done)(void *owner), void *owner)
{
    struct resolution *resolution =
        resolution_new(router, request->as, request->timeout, done, owner);

    if (request->check_names && request->count > 1)
        resolution->group.check_listable_from = common_directory(request->paths, request->count);
    if (request->start)
        cursor_group_set_start(&resolution->group, request->start);
    resolution->group.pace = &request->pace;
    resolution->group.skips_access = request->skips_access;
    resolution->paths = request->paths;
    resolution->count = request->count;
    resolution->entries = request->entries =
        alloc_zeroed(request->count + 1, sizeof *resolution->entries);
    start_cursors(resolution);
}

/* The daemon's path of it, or NULL if something has been mounted or unmounted there since. */
static char *find_known(struct router *router, const struct source_list *request)
{
    const struct source_directory *known = request->known;
    char *path = known ? mount_view_daemon_path(request->as->view, known->path) : NULL;

    if (path && router_find(router, path, strlen(path), &(size_t){0}) == known->file.source)
        return path;
    free(path);
    return NULL;
}

void resolution_start_listing(struct router *router, struct source_list *request,
                              void (*done)(void *owner), void *owner)
{
    struct resolution *resolution =
        resolution_new(router, request->as, request->timeout, done, owner);

    resolution->list = request;
    resolution->group.pace = &request->pace;

    char *known_path = find_known(router, request);
    if (!known_path) {
        resolve_directory(resolution);
        return;
    }
    resolution->uses_known_directory = true;
    resolution->directory = (struct source_entry){.path = known_path,
                                                  .client_path = alloc_string(request->known->path),
                                                  .kind = SOURCE_DIRECTORY,
                                                  .file = request->known->file};
    ask_for_listing(resolution);
}
