#include "daemon/source/resolve/cursor.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

#include "daemon/common/alloc.h"
#include "daemon/source/resolve/translation.h"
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

    char *client_path;
    struct translation translation;
    char *path;                /* the daemon's: one of the two above */
    struct source *source;     /* NULL if the translation failed */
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
    return router_find(cursor->group->router, cursor->path,
                       path_length_before_dot_dot(cursor->path), top);
}

static void refresh_mounts(const struct cursor_group *group)
{
    router_refresh(group->router);
    mount_view_refresh(group->as->view);
}

/* The two paths end alike, so this converts the length of a part that reaches into that end. */
static size_t client_length(const struct cursor *cursor, size_t length)
{
    size_t rest = strlen(cursor->path + length) + (length == 1 && cursor->path[1]);
    size_t whole = strlen(cursor->client_path);

    return rest < whole ? whole - rest : 1;
}

static void set_translation(struct cursor *cursor, struct translation translation)
{
    free(cursor->translation.daemon_path);
    cursor->translation = translation;
    cursor->path = translation.daemon_path ? translation.daemon_path : cursor->client_path;
    cursor->source = translation.status ? NULL : find_source(cursor, &cursor->end);
}

/* Starts again from the top, with a new client path. Takes ownership of `path`. */
static void restart(struct cursor *cursor, char *path)
{
    struct mount_view *view = cursor->group->as->view;

    free(cursor->client_path);
    cursor->client_path = path;
    path_normalize(path);
    set_translation(cursor, mount_view_translate(view, path));
    /* One table may have been read before a mount was made, and the other after. */
    if (cursor->translation.status == -EXDEV) {
        refresh_mounts(cursor->group);
        set_translation(cursor, mount_view_translate(view, path));
    }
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
    return !cursor->source->served && status != -EACCES && !source_is_outage(status);
}

/* `node` is NULL if the path was not found. */
static void finish(struct cursor *cursor, int status, const char *reason, const struct node *node)
{
    struct source_entry *entry = cursor->entry;
    struct cursor_group *group = cursor->group;

    if (!cursor->source) {
        reason = cursor->translation.reason;
    } else if (is_hidden(cursor, status)) {
        status = -EXDEV;
        reason = NULL;
    } else if (node) {
        status = node->access;
        entry->path = cursor->path;
        entry->client_path = cursor->translation.daemon_path ? cursor->client_path : NULL;
        cursor->client_path = cursor->translation.daemon_path = NULL;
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
    entry->awaits_client = cursor->translation.status == -ESTALE;
    entry->reason = status && reason ? alloc_string(reason) : NULL;
    free(cursor->client_path);
    free(cursor->translation.daemon_path);
    free(cursor);
    group->active--;
}

static bool was_automounted(struct cursor *cursor)
{
    if (cursor->source->class != MOUNT_AUTOMATIC)
        return false;
    refresh_mounts(cursor->group);
    return find_source(cursor, &(size_t){0}) != cursor->source && cursor->links++ < MAX_LINKS;
}

/*
 * Replaces the path up to `end` with `name`. A relative `name` starts from the parent directory of
 * the first `beside` bytes of the path.
 */
static void rewrite(struct cursor *cursor, size_t beside, const char *name)
{
    const char *path = cursor->client_path;
    const char *slash = memrchr(path, '/', client_length(cursor, beside));
    size_t kept = name[0] == '/' ? 0 : (size_t)(slash - path);

    restart(cursor, alloc_printf("%.*s/%s%s", (int)kept, path, name, cursor->path + cursor->end));

    /* The directories above a mount point may not be ours to look at, but they are not links. */
    while (cursor->translation.status == -EXDEV && cursor->client_path[kept] &&
           is_dot_dot(cursor->client_path + kept + 1)) {
        const char *rest = cursor->client_path + kept + strlen("/..");

        path = cursor->client_path;
        kept = kept ? (size_t)((const char *)memrchr(path, '/', kept) - path) : 0;
        restart(cursor, alloc_printf("%.*s/%s", (int)kept, path, rest));
    }
}

/*
 * A client's mount holds a directory, and the daemon reaches it by a path. So the path must still
 * lead to that directory. The top of an export may come with no inode number, but cannot move.
 */
static bool has_lost_mounted_directory(const struct cursor *cursor, const struct query *answer)
{
    const struct translation *translation = &cursor->translation;
    uint64_t inode = answer->node.file.version.id.inode;

    if (cursor->end > translation->top || source_is_outage(answer->status))
        return false;
    return answer->status || answer->node.kind == NODE_LINK ||
           (cursor->end == translation->top && inode && inode != translation->inode);
}

/* Moves the cursor past an answered step. Returns false if that finished it. */
static bool apply_answer(struct cursor *cursor, const struct query *answer)
{
    const struct node *node = &answer->node;
    bool last = !cursor->path[cursor->end];
    int status = answer->status;

    if (was_automounted(cursor)) {
        restart(cursor, alloc_string(cursor->client_path));
        return true;
    }
    if (has_lost_mounted_directory(cursor, answer)) {
        set_translation(cursor, mount_view_doubt(cursor->group->as->view, cursor->client_path));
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

static struct cursor_step *find_shared(const struct cursor *cursor, const char *path, bool check,
                                       uint64_t hash)
{
    for (struct map_link *link = map_first(&cursor->group->shared, hash); link;
         link = map_next(link)) {
        struct cursor_step *step = container_of(link, struct cursor_step, by_path);

        if (step->source == cursor->source && step->query.check == check &&
            strcmp(step->path, path) == 0)
            return step;
    }
    return NULL;
}

static bool must_be_listable(const struct cursor *cursor)
{
    size_t from = cursor->group->check_listable_from;

    return from != SIZE_MAX && cursor->end >= cursor->translation.top &&
           client_length(cursor, cursor->end) >= from;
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
    bool check = cursor->source->served && (shared ? must_be_listable(cursor) : cursor->check);
    uint64_t hash = shared ? map_hash(path, strlen(path), 0) : 0;
    struct cursor_step *step = shared ? find_shared(cursor, path, check, hash) : NULL;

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
                  .check = check,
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
    if (!cursor->source)
        return cursor->translation.status;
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

/*
 * Whether the cursor may start from a directory that is known by both of its paths. It may not if
 * the daemon or the requester has a mount point between the two.
 */
static bool is_below(const struct cursor *cursor, const char *client_path, const char *daemon_path,
                     const struct source *source)
{
    size_t length = strlen(daemon_path);

    return cursor->source == source && path_is_under(cursor->path, daemon_path) &&
           cursor->path[length] && length >= cursor->translation.top &&
           path_is_under(cursor->client_path, client_path) &&
           client_length(cursor, length) == strlen(client_path);
}

void cursor_start_path(struct cursor_group *group, struct source_entry *entry, const char *path)
{
    if (path[0] != '/') {
        entry->status = -EINVAL;
        return;
    }

    struct cursor *cursor = cursor_new(group, entry, alloc_string(path), !group->skips_access);
    if (group->start_daemon_path &&
        is_below(cursor, group->start_path, group->start_daemon_path, group->start.file.source)) {
        cursor->end = strlen(group->start_daemon_path);
        descend(cursor, &group->start);
    }
    advance(cursor, NULL);
}

void cursor_start_name(struct cursor_group *group, struct source_entry *entry,
                       const char *directory, struct query *listed, size_t position)
{
    struct listing_item *item = &listed->listing.items[position];
    struct cursor *cursor =
        cursor_new(group, entry, alloc_printf("%s/%s", directory, item->name), listed->check);

    entry->name = item->name;
    item->name = NULL;
    if (!is_below(cursor, directory, listed->path, listed->source)) {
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
    refresh_mounts(group);
}

void cursor_group_set_start(struct cursor_group *group, const struct source_directory *start)
{
    group->start_path = start->path;
    group->start_daemon_path = mount_view_daemon_path(group->as->view, start->path);
    group->start = (struct node){.kind = NODE_DIRECTORY, .file = start->file};
}

void cursor_group_clear(struct cursor_group *group)
{
    free(group->start_daemon_path);
    list_for_each (step, &group->steps, struct cursor_step, link) {
        map_remove(&group->shared, &step->by_path);
        step_free(step);
    }
}
