#include "daemon/source/walk.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

#include "daemon/base/alloc.h"
#include "proto/path.h"

enum {
    MOST_LINKS = 40,    /* as in the kernel */
    MOST_CURSORS = 512, /* at a time, so that a huge request leaves room for others */
};

struct walk {
    struct router *router;
    const struct identity *as;
    double patience;
    bool check;
    size_t listed_from; /* directories with a path this long, or longer, should be listable */
    void (*done)(void *owner);
    void *owner;

    const char *const *paths; /* or, if NULL, the names in `listing` */
    struct source_entry *entries;
    size_t count;
    size_t started;
    size_t active;

    struct map shared;
    struct list steps;           /* those in `shared` */
    const struct source *silent; /* has used up the request's patience */

    /* A listing is a walk to the directory, a query, and a walk to each name. */
    struct source_list *list;
    struct source_entry directory;
    struct query listing;
};

/* One name, being found or found. */
struct step {
    struct query query;
    struct walk *walk;
    struct source *source;
    char *path;
    bool is_shared;
    bool answered;
    struct list cursors; /* waiting for the answer */
    struct map_link by_path;
    struct list link;
};

struct cursor {
    struct list link;
    struct walk *walk;
    struct source_entry *entry;
    bool check;
    unsigned links;

    char *path;
    struct source *source;
    size_t at;                 /* how much of the path is resolved */
    size_t end;                /* where the name being found ends */
    const struct node *parent; /* the directory at `at`; NULL before the source's top */
};

static void start_cursors(struct walk *walk);
static void advance(struct cursor *cursor, const struct node *known);

static bool is_dot_dot(const char *name)
{
    return name[0] == '.' && name[1] == '.' && (name[2] == '/' || !name[2]);
}

static const char *next_name(const struct cursor *cursor)
{
    return cursor->path + cursor->at + (cursor->path[cursor->at] == '/');
}

/* Only the part before any ".." says where a path begins. */
static struct source *find_source(const struct cursor *cursor, size_t *top)
{
    const char *end = cursor->path;

    while (*end && !is_dot_dot(end + 1))
        end = strchrnul(end + 1, '/');
    return router_find(cursor->walk->router, cursor->path,
                       end == cursor->path ? 1 : (size_t)(end - cursor->path), top);
}

/* Takes `path`. */
static void restart(struct cursor *cursor, char *path)
{
    free(cursor->path);
    cursor->path = path;
    path_normalize(path);
    cursor->source = find_source(cursor, &cursor->end);
    cursor->at = 0;
    cursor->parent = NULL;
}

static void descend(struct cursor *cursor, const struct node *directory)
{
    cursor->parent = directory;
    cursor->at = cursor->end;
    cursor->end = (size_t)(strchrnul(next_name(cursor), '/') - cursor->path);
}

/* Outside the sources, a path that leads nowhere and one that leads somewhere are alike. */
static bool is_hidden(const struct cursor *cursor, int status)
{
    return !cursor->source->served && status != -EACCES && status != -EHOSTDOWN &&
           status != -ECANCELED;
}

/* `node` is NULL if the path leads nowhere. */
static void finish(struct cursor *cursor, int status, const char *reason, const struct node *node)
{
    struct source_entry *entry = cursor->entry;
    struct walk *walk = cursor->walk;

    if (is_hidden(cursor, status)) {
        status = -EXDEV;
        reason = NULL;
    } else if (node) {
        status = node->access;
        entry->path = cursor->path;
        cursor->path = NULL;
        entry->kind = node->kind == NODE_DIRECTORY ? SOURCE_DIRECTORY : SOURCE_OTHER;
        if (node->kind == NODE_FILE)
            entry->kind = SOURCE_FILE;
        entry->file = node->file;
        entry->file.source = cursor->source;
    }
    entry->status = status;
    entry->reason = status && reason ? alloc_string(reason) : NULL;
    free(cursor->path);
    free(cursor);
    walk->active--;
}

static bool was_automounted(struct cursor *cursor)
{
    if (cursor->source->class != MOUNT_AUTOMATIC)
        return false;
    router_refresh(cursor->walk->router);
    return find_source(cursor, &(size_t){0}) != cursor->source && cursor->links++ < MOST_LINKS;
}

/* Replaces the path up to `end` with `name`, taken from the directory that holds `path[:beside]`.
 */
static void rewrite(struct cursor *cursor, size_t beside, const char *name)
{
    const char *slash = memrchr(cursor->path, '/', beside);
    int kept = name[0] == '/' ? 0 : (int)(slash - cursor->path);

    restart(cursor,
            alloc_printf("%.*s/%s%s", kept, cursor->path, name, cursor->path + cursor->end));
}

/* Moves the cursor past an answered step. Returns false if that finished it. */
static bool take(struct cursor *cursor, const struct query *answer)
{
    const struct node *node = &answer->node;
    bool last = !cursor->path[cursor->end];
    int status = answer->status;

    if (was_automounted(cursor)) {
        restart(cursor, alloc_string(cursor->path));
        return true;
    }
    if (!status && node->kind == NODE_LINK) {
        cursor->entry->is_link |= last;
        if (*answer->target && cursor->links++ < MOST_LINKS) {
            rewrite(cursor, cursor->end, answer->target);
            return true;
        }
        status = *answer->target ? -ELOOP : -ENOENT;
    } else if (!status && cursor->parent && is_dot_dot(next_name(cursor))) {
        rewrite(cursor, cursor->at, "");
        return true;
    } else if (!status && !last) {
        if (node->kind == NODE_DIRECTORY) {
            cursor->entry->is_unlisted |= node->access < 0;
            descend(cursor, node);
            return true;
        }
        status = -ENOTDIR;
    }
    finish(cursor, status, answer->reason, status ? NULL : node);
    return false;
}

static void step_free(struct step *step)
{
    query_clear(&step->query);
    free(step->path);
    free(step);
}

static void on_step(struct query *query)
{
    struct step *step = container_of(query, struct step, query);
    struct walk *walk = step->walk;

    step->answered = true;
    if (query->status == -EHOSTDOWN)
        walk->silent = step->source;
    for (struct cursor *cursor; (cursor = list_pop(&step->cursors, struct cursor, link));)
        if (take(cursor, query))
            advance(cursor, NULL);
    if (!step->is_shared)
        step_free(step);
    start_cursors(walk);
}

static struct step *find_shared(const struct cursor *cursor, const char *path, uint64_t hash)
{
    for (struct map_link *link = map_first(&cursor->walk->shared, hash); link;
         link = map_next(link)) {
        struct step *step = container_of(link, struct step, by_path);

        if (step->source == cursor->source && strcmp(step->path, path) == 0)
            return step;
    }
    return NULL;
}

/* Leaving a directory takes the right to search it, which finding "." there tests. */
static struct step *get_step(struct cursor *cursor, const struct node *known)
{
    struct walk *walk = cursor->walk;
    bool leaving = cursor->parent && is_dot_dot(next_name(cursor));
    bool shared = leaving || cursor->path[cursor->end];
    char *path = alloc_printf("%.*s", (int)cursor->end - leaving, cursor->path);
    uint64_t hash = shared ? map_hash(path, strlen(path), 0) : 0;
    struct step *step = shared ? find_shared(cursor, path, hash) : NULL;

    if (step) {
        free(path);
        return step;
    }
    step = alloc_one(struct step);
    *step = (struct step){
        .query = {.kind = QUERY_FIND,
                  .as = walk->as,
                  .patience = walk->patience,
                  .path = path,
                  .check = cursor->source->served &&
                           (shared ? cursor->end >= walk->listed_from : cursor->check),
                  .done = on_step,
                  .parent = cursor->parent,
                  .node = known ? *known : (struct node){0}},
        .walk = walk,
        .source = cursor->source,
        .path = path,
        .is_shared = shared,
    };
    list_init(&step->cursors);
    if (shared) {
        map_insert(&walk->shared, &step->by_path, hash);
        list_append(&walk->steps, &step->link);
    }
    route_submit(step->source, &step->query);
    return step;
}

static int check_cursor(const struct cursor *cursor)
{
    if (cursor->source == cursor->walk->silent)
        return -EHOSTDOWN;
    if (strlen(cursor->path) >= PATH_MAX ||
        (cursor->parent && cursor->path + cursor->end - next_name(cursor) > NAME_MAX))
        return -ENAMETOOLONG;
    return 0;
}

/* Goes on until the cursor must wait, or is finished. `known` is what a listing told of its name.
 */
static void advance(struct cursor *cursor, const struct node *known)
{
    for (;; known = NULL) {
        int status = check_cursor(cursor);
        if (status) {
            finish(cursor, status, NULL, NULL);
            return;
        }

        struct step *step = get_step(cursor, known);
        if (!step->answered) {
            list_append(&step->cursors, &cursor->link);
            return;
        }
        if (!take(cursor, &step->query))
            return;
    }
}

/* Takes `path`. */
static struct cursor *cursor_new(struct walk *walk, struct source_entry *entry, char *path)
{
    struct cursor *cursor = alloc_one(struct cursor);

    cursor->walk = walk;
    cursor->entry = entry;
    cursor->check = walk->check || entry == &walk->directory;
    walk->active++;
    restart(cursor, path);
    return cursor;
}

static void start_path(struct walk *walk, struct source_entry *entry, const char *path)
{
    if (path[0] == '/')
        advance(cursor_new(walk, entry, alloc_string(path)), NULL);
    else
        entry->status = -EINVAL;
}

static void start_name(struct walk *walk, struct source_entry *entry, struct listing_item *item)
{
    const char *directory = walk->directory.path;
    struct cursor *cursor = cursor_new(walk, entry, alloc_printf("%s/%s", directory, item->name));

    entry->name = item->name;
    item->name = NULL;
    if (cursor->source != walk->directory.file.source) {
        advance(cursor, NULL);
        return;
    }
    cursor->end = strlen(directory);
    descend(cursor, &walk->listing.node);
    if (node_is_complete(&item->node, walk->check))
        finish(cursor, 0, NULL, &item->node);
    else
        advance(cursor, &item->node);
}

static void walk_end(struct walk *walk)
{
    void (*done)(void *) = walk->done;
    void *owner = walk->owner;

    list_for_each (step, &walk->steps, struct step, link) {
        map_remove(&walk->shared, &step->by_path);
        step_free(step);
    }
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
            (entry->status == -EHOSTDOWN && walk->silent == walk->directory.file.source)) {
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
            .as = walk->as,
            .patience = walk->patience,
            .path = directory->path,
            .check = walk->check,
            .done = on_listing,
            .node = {.kind = NODE_DIRECTORY, .file = directory->file},
        };
        route_submit(directory->file.source, &walk->listing);
    }
}

/* Keeps the window full, and moves the request on when it has emptied for good. */
static void start_cursors(struct walk *walk)
{
    for (; walk->started < walk->count && walk->active < MOST_CURSORS; walk->started++) {
        struct source_entry *entry = &walk->entries[walk->started];

        if (walk->list)
            start_name(walk, entry, &walk->listing.listing.items[walk->started]);
        else
            start_path(walk, entry, walk->paths[walk->started]);
    }
    if (walk->active)
        return;
    if (!walk->list)
        walk_end(walk);
    else if (walk->entries)
        finish_listing(walk);
    else
        ask_for_listing(walk);
}

static struct walk *walk_new(struct router *router, const struct identity *as, double patience,
                             void (*done)(void *owner), void *owner)
{
    struct walk *walk = alloc_one(struct walk);

    *walk = (struct walk){.router = router,
                          .as = as,
                          .patience = patience,
                          .listed_from = SIZE_MAX,
                          .done = done,
                          .owner = owner};
    list_init(&walk->steps);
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
    struct walk *walk = walk_new(router, request->as, request->patience, done, owner);

    walk->check = true;
    if (request->check_names && request->count > 1)
        walk->listed_from = common_directory(request->paths, request->count);
    walk->paths = request->paths;
    walk->count = request->count;
    walk->entries = request->entries = alloc_zeroed(request->count + 1, sizeof *walk->entries);
    start_cursors(walk);
}

void walk_list(struct router *router, struct source_list *request, void (*done)(void *owner),
               void *owner)
{
    struct walk *walk = walk_new(router, request->as, request->patience, done, owner);

    walk->check = request->check_access;
    walk->list = request;
    start_path(walk, &walk->directory, request->path);
    start_cursors(walk);
}
