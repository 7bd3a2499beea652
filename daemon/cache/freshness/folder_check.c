#include "daemon/cache/freshness/folder_check.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/sliced_loop.h"
#include "daemon/cache/catalog/name.h"
#include "daemon/cache/freshness/folder_tree.h"
#include "daemon/common/alloc.h"
#include "daemon/common/string_list.h"

enum {
    LISTING_THRESHOLD = 64,     /* this many entries of a listing cost about as much as a lookup */
    SMALL_DIRECTORY = 16 << 10, /* a directory of this size is listed in a call or two */
    MAX_BATCH = 1024,
    BATCHES_PER_SECOND = 20, /* a paced batch is short, so that other checks get their turn */
};

struct check {
    struct folder_check_request *request;
    struct folder *folder;
    struct catalog *catalog;
    double asked_at;
    bool has_located;
    bool has_tried_lookup;
    bool has_listed;
    struct task task;

    /* A copy of the stored directory that the request in flight starts from, if any. */
    struct source_directory start;
    double located_at;

    struct source_list list;
    struct sliced_loop listed;
    size_t listed_links;

    struct source_resolve resolve;
    struct string_list paths; /* as the principal spells them */
    struct string_list asked; /* the same, below `start` */
    bool asks_for_subfolders;
};

static void advance(struct check *check);

static void finish(struct check *check, int status)
{
    struct folder_check_request *request = check->request;

    if (status == 0)
        check->folder->checked_at = MAX(check->folder->checked_at, check->asked_at);
    free(check->start.path);
    string_list_clear(&check->paths);
    string_list_clear(&check->asked);
    free(check);
    request->done(request, status);
}

static struct source_pace pace_of(const struct check *check, bool is_for_subfolders)
{
    return (struct source_pace){
        .calls_per_second = check->request->is_periodic ? check->catalog->settings->check_rate : 0,
        .priority = is_for_subfolders ? PRIORITY_URGENT : PRIORITY_BACKGROUND,
    };
}

/* Returns NULL if the request must start from the top. `folder` may be NULL. */
static const struct source_directory *start_from(struct check *check, const struct folder *folder)
{
    const struct source_directory *stored =
        folder && check->request->is_periodic ? folder_tree_directory(folder) : NULL;

    free(check->start.path);
    check->start = (struct source_directory){0};
    check->located_at = stored ? folder->located_at : clock_now();
    if (!stored)
        return NULL;
    check->start = (struct source_directory){alloc_string(stored->path), stored->file};
    return &check->start;
}

/* Takes an answer for which access was not checked. Returns false if the name must be looked up. */
static bool confirm_name(const struct check *check, const char *path,
                         const struct source_entry *entry)
{
    struct name *name = name_find(check->folder->principal, path);

    return !name || name_confirm_unchanged(name, entry, check->asked_at);
}

static void observe_folder(struct check *check, const char *path, const struct source_entry *entry)
{
    struct folder *folder = folder_find(check->folder->principal, path);
    bool is_own = folder == check->folder;

    if (folder && (is_own || folder->parent) &&
        folder_tree_observe(folder, entry, check->asked_at, check->located_at) && !is_own)
        check->request->subfolder_changed(check->request, folder);
}

/* A lookup in a directory shows whether the principal may search it. A listing may not show that.
 */
static void note_search_permission(struct check *check, const struct source_entry *entry)
{
    if (!check->start.path || !check->folder->directory.path || entry->is_link)
        return;
    if (entry->status == -EACCES)
        folder_tree_distrust(check->folder);
    else if (entry->status == 0)
        check->folder->searchable_ctime_ns = check->start.file.version.ctime_ns;
}

/* Returns false if the source is down. */
static bool receive_batch(struct check *check)
{
    const struct source_resolve *resolve = &check->resolve;
    bool met_outage = false;

    for (size_t i = 0; i < resolve->count; i++)
        met_outage |= source_is_outage(resolve->entries[i].status);
    if (resolve->pace.was_delayed && !met_outage)
        check->request->delayed(check->request);
    return !met_outage;
}

static void end_batch(struct check *check, bool was_answered)
{
    source_entries_free(check->resolve.entries, check->resolve.count);
    string_list_clear(&check->paths);
    if (was_answered)
        advance(check);
    else
        finish(check, -EHOSTDOWN);
}

/* Looks up `paths`, from `start` if that is set. */
static void send_batch(struct check *check, bool checks_access,
                       void (*done)(struct source_resolve *resolve))
{
    const char *start = check->start.path;

    string_list_clear(&check->asked);
    for (size_t i = 0; start && i < check->paths.count; i++) {
        char *path = name_join(start, strrchr(check->paths.items[i], '/') + 1);

        string_list_add(&check->asked, path);
        free(path);
    }
    check->resolve = (struct source_resolve){
        .as = &check->folder->principal->identity,
        .paths = string_list_items(start ? &check->asked : &check->paths),
        .count = check->paths.count,
        .skips_access = !checks_access,
        .start = start ? &check->start : NULL,
        .pace = pace_of(check, check->asks_for_subfolders),
        .timeout = check->request->timeout,
        .done = done,
    };
    sources_resolve(check->catalog->sources, &check->resolve);
}

static void on_names_resolved(struct source_resolve *resolve)
{
    struct check *check = container_of(resolve, struct check, resolve);
    struct principal *principal = check->folder->principal;
    bool was_answered = receive_batch(check);

    for (size_t i = 0; i < resolve->count; i++)
        name_relearn(principal, check->paths.items[i], &resolve->entries[i], check->asked_at);
    end_batch(check, was_answered);
}

static void resolve_names(struct check *check)
{
    start_from(check, NULL);
    send_batch(check, true, on_names_resolved);
}

static void on_names_seen(struct source_resolve *resolve)
{
    struct check *check = container_of(resolve, struct check, resolve);
    struct string_list unconfirmed = {0};
    bool was_answered = receive_batch(check);

    for (size_t i = 0; i < resolve->count; i++) {
        const struct source_entry *entry = &resolve->entries[i];

        note_search_permission(check, entry);
        if (!confirm_name(check, check->paths.items[i], entry) && was_answered)
            string_list_add(&unconfirmed, check->paths.items[i]);
    }
    if (!unconfirmed.count) {
        end_batch(check, was_answered);
        return;
    }
    source_entries_free(resolve->entries, resolve->count);
    string_list_clear(&check->paths);
    check->paths = unconfirmed;
    resolve_names(check);
}

static void on_subfolders_seen(struct source_resolve *resolve)
{
    struct check *check = container_of(resolve, struct check, resolve);
    bool was_answered = receive_batch(check);

    for (size_t i = 0; i < resolve->count; i++) {
        note_search_permission(check, &resolve->entries[i]);
        observe_folder(check, check->paths.items[i], &resolve->entries[i]);
    }
    end_batch(check, was_answered);
}

static void on_located(struct source_resolve *resolve)
{
    struct check *check = container_of(resolve, struct check, resolve);
    bool was_answered = receive_batch(check);

    observe_folder(check, check->folder->path, resolve->entries);
    end_batch(check, was_answered);
}

static void locate(struct check *check)
{
    check->asks_for_subfolders = check->folder->subfolder_count;
    string_list_add(&check->paths, check->folder->path);
    start_from(check, check->folder->parent);
    send_batch(check, false, on_located);
}

/*
 * Returns false if nothing is left to look up. Each answer removes its name or subfolder, or moves
 * it to the back. So the unchecked ones are in front.
 */
static bool look_up_unchecked(struct check *check, size_t most)
{
    const struct folder *folder = check->folder;
    struct string_list *paths = &check->paths;

    list_for_each (subfolder, &folder->subfolders, struct folder, in_parent) {
        if (!check->request->is_periodic || subfolder->seen_at >= check->asked_at ||
            paths->count == most)
            break;
        string_list_add(paths, subfolder->path);
    }
    check->asks_for_subfolders = paths->count;
    list_for_each (name, &folder->names, struct name, in_folder) {
        if (check->asks_for_subfolders || check->request->skips_names ||
            name->checked_at >= check->asked_at || paths->count == most)
            break;
        string_list_add(paths, name->path);
    }
    if (!paths->count)
        return false;
    if (start_from(check, folder) || check->asks_for_subfolders)
        send_batch(check, false, check->asks_for_subfolders ? on_subfolders_seen : on_names_seen);
    else
        resolve_names(check);
    return true;
}

static void take_listed(struct sliced_loop *loop, size_t index)
{
    struct check *check = container_of(loop, struct check, listed);
    struct source_entry *entry = &check->list.entries[index];

    check->listed_links += entry->is_link;
    if (check->request->is_periodic) {
        char *path = name_join(check->folder->path, entry->name);

        if (entry->kind == SOURCE_DIRECTORY)
            observe_folder(check, path, entry);
        else
            confirm_name(check, path, entry);
        free(path);
    } else {
        name_confirm_listed(check->folder->principal, check->folder->path, entry, check->asked_at);
    }
    source_entry_clear(entry);
}

static size_t count_wanted(const struct check *check)
{
    const struct folder *folder = check->folder;

    return folder->subfolder_count + (check->request->skips_names ? 0 : folder->name_count);
}

static void on_listing_taken(struct sliced_loop *loop)
{
    struct check *check = container_of(loop, struct check, listed);

    /* A listing follows every link, wanted or not. */
    check->folder->prefers_lookups =
        check->list.error.code == -EACCES || check->listed_links > count_wanted(check);
    free(check->list.entries);
    advance(check);
}

/* If the listing failed it has no entries, and everything is looked up instead. */
static void on_listed(struct source_list *list)
{
    struct check *check = container_of(list, struct check, list);

    if (list->error.code == 0)
        check->folder->listed_count = list->count;
    if (list->error.code == 0 && list->pace.was_delayed)
        check->request->delayed(check->request);
    sliced_loop_start(&check->listed, check->catalog->inbox, list->count, take_listed,
                      on_listing_taken);
}

static void list_directory(struct check *check)
{
    check->has_listed = true;
    check->list = (struct source_list){
        .as = &check->folder->principal->identity,
        .path = check->folder->path,
        .known = start_from(check, check->folder),
        .pace = pace_of(check, check->folder->subfolder_count),
        .timeout = check->request->timeout,
        .done = on_listed,
    };
    sources_list(check->catalog->sources, &check->list);
}

bool folder_check_would_list(const struct folder *folder)
{
    return folder->name_count >= LISTING_THRESHOLD;
}

static bool is_listing_cheaper(const struct check *check)
{
    const struct folder *folder = check->folder;
    const struct source_directory *directory = folder_tree_directory(folder);
    size_t wanted = count_wanted(check);

    if (!check->request->is_periodic)
        return folder_check_would_list(folder);
    if (!directory || !directory->file.lists_with_attributes || folder->prefers_lookups ||
        wanted < 2)
        return false;
    if (folder->listed_count)
        return folder->listed_count <= wanted * LISTING_THRESHOLD;
    return wanted >= LISTING_THRESHOLD || directory->file.version.size <= SMALL_DIRECTORY;
}

/* The top of an export comes with no ctime, so nothing shows that its permissions are the same. */
static bool is_known_searchable(const struct folder *folder)
{
    return folder->searchable_ctime_ns &&
           folder->searchable_ctime_ns == folder->directory.file.version.ctime_ns;
}

static size_t batch_size(const struct check *check)
{
    unsigned rate = pace_of(check, false).calls_per_second;

    return rate ? MIN(rate / BATCHES_PER_SECOND + 1, MAX_BATCH) : MAX_BATCH;
}

/* Sends the next request, or finishes. */
static void advance(struct check *check)
{
    bool is_periodic = check->request->is_periodic;
    bool should_locate =
        is_periodic && !check->has_located && !folder_tree_directory(check->folder);

    check->has_located = true;
    if (should_locate) {
        locate(check);
    } else if (check->has_listed || !is_listing_cheaper(check)) {
        if (!look_up_unchecked(check, batch_size(check)))
            finish(check, 0);
    } else if (is_periodic && !check->has_tried_lookup && !is_known_searchable(check->folder)) {
        check->has_tried_lookup = true;
        if (!look_up_unchecked(check, 1))
            finish(check, 0);
    } else {
        list_directory(check);
    }
}

static void on_started(struct task *task)
{
    advance(container_of(task, struct check, task));
}

void folder_check_start(struct folder_check_request *request)
{
    struct check *check = alloc_one(struct check);

    check->request = request;
    check->folder = request->folder;
    check->catalog = request->folder->principal->catalog;
    check->asked_at = clock_now();
    check->task.done = on_started;
    inbox_post(check->catalog->inbox, &check->task);
}

double folder_checked_at(const struct folder *folder)
{
    const struct name *name = list_first(&folder->names, struct name, in_folder);
    const struct folder *subfolder = list_first(&folder->subfolders, struct folder, in_parent);
    double now = clock_now();

    return MAX(folder->checked_at,
               MIN(name ? name->checked_at : now, subfolder ? subfolder->seen_at : now));
}
