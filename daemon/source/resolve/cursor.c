#include "daemon/source/resolve/cursor.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

#include "daemon/common/alloc.h"
#include "proto/path.h"

enum {
    MAX_LINKS = 40 /* as in the kernel */
};

/* A query for one name, and then its answer. */
struct cursor_step {
    struct query query;
    struct cursor_group *group;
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
    struct cursor_group *group;
    struct source_entry *entry;
    bool check;
    unsigned links;

    char *path;
    struct source *source;
    size_t at;                 /* how much of the path is resolved */
    size_t end;                /* where the name being found ends */
    const struct node *parent; /* the directory at `at`; NULL before the source's top */
};

static void advance(struct cursor *cursor, const struct node *known);

static bool is_dot_dot(const char *name)
{
    return name[0] == '.' && name[1] == '.' && (name[2] == '/' || !name[2]);
}

static const char *next_name(const struct cursor *cursor)
{
    return cursor->path + cursor->at + (cursor->path[cursor->at] == '/');
}

/* Chooses the source by the part of the path before the first "..". */
static struct source *find_source(const struct cursor *cursor, size_t *top)
{
    const char *end = cursor->path;

    while (*end && !is_dot_dot(end + 1))
        end = strchrnul(end + 1, '/');
    return router_find(cursor->group->router, cursor->path,
                       end == cursor->path ? 1 : (size_t)(end - cursor->path), top);
}

/* Starts again from the top, with a new path. Takes ownership of `path`. */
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

/* A path outside the sources gives -EXDEV, whether it exists or not. */
static bool is_hidden(const struct cursor *cursor, int status)
{
    return !cursor->source->served && status != -EACCES && status != -EHOSTDOWN &&
           status != -ECANCELED;
}

/* `node` is NULL if the path was not found. */
static void finish(struct cursor *cursor, int status, const char *reason, const struct node *node)
{
    struct source_entry *entry = cursor->entry;
    struct cursor_group *group = cursor->group;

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
        entry->file.lists_with_attributes = cursor->source->over_libnfs;
        entry->file.version.id =
            old_ids_outward(cursor->source->context->old_ids, node, entry->path);
    }
    entry->status = status;
    entry->reason = status && reason ? alloc_string(reason) : NULL;
    free(cursor->path);
    free(cursor);
    group->active--;
}

static bool was_automounted(struct cursor *cursor)
{
    if (cursor->source->class != MOUNT_AUTOMATIC)
        return false;
    router_refresh(cursor->group->router);
    return find_source(cursor, &(size_t){0}) != cursor->source && cursor->links++ < MAX_LINKS;
}

/*
 * Replaces the path up to `end` with `name`. A relative `name` starts from the parent directory of
 * the first `beside` bytes of the path.
 */
static void rewrite(struct cursor *cursor, size_t beside, const char *name)
{
    const char *slash = memrchr(cursor->path, '/', beside);
    int kept = name[0] == '/' ? 0 : (int)(slash - cursor->path);

    restart(cursor,
            alloc_printf("%.*s/%s%s", kept, cursor->path, name, cursor->path + cursor->end));
}

/* Moves the cursor past an answered step. Returns false if that finished it. */
static bool apply_answer(struct cursor *cursor, const struct query *answer)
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
        if (*answer->target && cursor->links++ < MAX_LINKS) {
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

static void step_free(struct cursor_step *step)
{
    query_clear(&step->query);
    free(step->path);
    free(step);
}

static void on_step(struct query *query)
{
    struct cursor_step *step = container_of(query, struct cursor_step, query);
    struct cursor_group *group = step->group;

    step->answered = true;
    if (query->status == -EHOSTDOWN)
        group->timed_out_source = step->source;
    for (struct cursor *cursor; (cursor = list_pop(&step->cursors, struct cursor, link));)
        if (apply_answer(cursor, query))
            advance(cursor, NULL);
    if (!step->is_shared)
        step_free(step);
    group->on_progress(group);
}

static struct cursor_step *find_shared(const struct cursor *cursor, const char *path, uint64_t hash)
{
    for (struct map_link *link = map_first(&cursor->group->shared, hash); link;
         link = map_next(link)) {
        struct cursor_step *step = container_of(link, struct cursor_step, by_path);

        if (step->source == cursor->source && strcmp(step->path, path) == 0)
            return step;
    }
    return NULL;
}

/*
 * Finds or starts the step for the cursor's next name. To follow "..", the requester needs search
 * permission on the directory, so that step is a find of "." there.
 */
static struct cursor_step *get_step(struct cursor *cursor, const struct node *known)
{
    struct cursor_group *group = cursor->group;
    bool leaving = cursor->parent && is_dot_dot(next_name(cursor));
    bool shared = leaving || cursor->path[cursor->end];
    char *path = alloc_printf("%.*s", (int)cursor->end - leaving, cursor->path);
    uint64_t hash = shared ? map_hash(path, strlen(path), 0) : 0;
    struct cursor_step *step = shared ? find_shared(cursor, path, hash) : NULL;

    if (step) {
        free(path);
        return step;
    }
    step = alloc_one(struct cursor_step);
    *step = (struct cursor_step){
        .query = {.kind = QUERY_FIND,
                  .as = group->as,
                  .timeout = group->timeout,
                  .path = path,
                  .check = cursor->source->served &&
                           (shared ? cursor->end >= group->check_listable_from : cursor->check),
                  .pace = group->pace,
                  .done = on_step,
                  .parent = cursor->parent,
                  .node = known ? *known : (struct node){0}},
        .group = group,
        .source = cursor->source,
        .path = path,
        .is_shared = shared,
    };
    list_init(&step->cursors);
    if (shared) {
        map_insert(&group->shared, &step->by_path, hash);
        list_append(&group->steps, &step->link);
    }
    route_submit(step->source, &step->query);
    return step;
}

static int check_cursor(const struct cursor *cursor)
{
    if (cursor->source == cursor->group->timed_out_source)
        return -EHOSTDOWN;
    if (strlen(cursor->path) >= PATH_MAX ||
        (cursor->parent && cursor->path + cursor->end - next_name(cursor) > NAME_MAX))
        return -ENAMETOOLONG;
    return 0;
}

/*
 * Advances until the cursor must wait for an answer, or is finished. `known` is what a listing said
 * about the next name, or NULL.
 */
static void advance(struct cursor *cursor, const struct node *known)
{
    for (;; known = NULL) {
        int status = check_cursor(cursor);
        if (status) {
            finish(cursor, status, NULL, NULL);
            return;
        }

        struct cursor_step *step = get_step(cursor, known);
        if (!step->answered) {
            list_append(&step->cursors, &cursor->link);
            return;
        }
        if (!apply_answer(cursor, &step->query))
            return;
    }
}

/* Takes ownership of `path`. */
static struct cursor *cursor_new(struct cursor_group *group, struct source_entry *entry, char *path,
                                 bool check)
{
    struct cursor *cursor = alloc_one(struct cursor);

    cursor->group = group;
    cursor->entry = entry;
    cursor->check = check;
    group->active++;
    restart(cursor, path);
    return cursor;
}

/* False if the path leaves the start directory's source, as it does below a mount point. */
static bool is_below_start(const struct cursor *cursor)
{
    const struct cursor_group *group = cursor->group;

    return group->start_path && cursor->source == group->start.file.source &&
           path_is_under(cursor->path, group->start_path) &&
           cursor->path[strlen(group->start_path)];
}

void cursor_start_path(struct cursor_group *group, struct source_entry *entry, const char *path)
{
    if (path[0] != '/') {
        entry->status = -EINVAL;
        return;
    }

    struct cursor *cursor = cursor_new(group, entry, alloc_string(path), !group->skips_access);
    if (is_below_start(cursor)) {
        cursor->end = strlen(group->start_path);
        descend(cursor, &group->start);
    }
    advance(cursor, NULL);
}

void cursor_start_name(struct cursor_group *group, struct source_entry *entry, struct query *listed,
                       size_t position)
{
    struct listing_item *item = &listed->listing.items[position];
    struct cursor *cursor =
        cursor_new(group, entry, alloc_printf("%s/%s", listed->path, item->name), listed->check);

    entry->name = item->name;
    item->name = NULL;
    if (cursor->source != listed->source) {
        advance(cursor, NULL);
        return;
    }
    cursor->end = strlen(listed->path);
    descend(cursor, &listed->node);
    if (node_is_complete(&item->node, listed->check))
        finish(cursor, 0, NULL, &item->node);
    else
        advance(cursor, &item->node);
}

void cursor_group_init(struct cursor_group *group, struct router *router, const struct identity *as,
                       double timeout, void (*on_progress)(struct cursor_group *group))
{
    *group = (struct cursor_group){.router = router,
                                   .as = as,
                                   .timeout = timeout,
                                   .on_progress = on_progress,
                                   .check_listable_from = SIZE_MAX};
    list_init(&group->steps);
}

void cursor_group_clear(struct cursor_group *group)
{
    list_for_each (step, &group->steps, struct cursor_step, link) {
        map_remove(&group->shared, &step->by_path);
        step_free(step);
    }
}
