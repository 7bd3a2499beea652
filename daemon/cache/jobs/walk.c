#include "daemon/cache/jobs/walk.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/catalog/name.h"
#include "daemon/cache/freshness/lookup.h"
#include "daemon/common/alloc.h"

enum {
    MAX_ACTIVE = 16,
    ROOT_BATCH = 1024,
};

/* A batch of added paths to resolve, or one directory to list. */
struct walk_step {
    struct list link;
    struct walk *walk;
    char **paths;
    size_t path_count;
    char *root; /* for a directory */

    double asked_at;
    struct source_resolve resolve;
    struct source_list list;
    struct source_entry *entries;
    size_t entry_count;
    size_t position;
    struct task slice;
};

struct entered {
    struct map_link by_path;
    struct list link;
    char path[];
};

void walk_init(struct walk *walk)
{
    list_init(&walk->queue);
    list_init(&walk->stalled);
    list_init(&walk->directories);
}

static struct walk_step *step_new(struct walk *walk, struct list *queue)
{
    struct walk_step *step = alloc_one(struct walk_step);

    step->walk = walk;
    list_append(queue, &step->link);
    return step;
}

static void step_add(struct walk_step *step, const char *path)
{
    step->paths = alloc_grow(step->paths, step->path_count, sizeof(char *));
    step->paths[step->path_count++] = alloc_string(path);
}

static void add_root(struct walk *walk, struct list *queue, const char *path)
{
    struct walk_step *last = list_is_empty(queue)
                                 ? step_new(walk, queue)
                                 : container_of(queue->previous, struct walk_step, link);

    if (last->root || last->path_count == ROOT_BATCH)
        last = step_new(walk, queue);
    step_add(last, path);
}

static void add_directory(struct walk *walk, struct list *queue, const char *root, const char *path)
{
    struct walk_step *step = step_new(walk, queue);

    step->root = alloc_string(root);
    step_add(step, path);
}

void walk_add(struct walk *walk, const char *path)
{
    add_root(walk, &walk->queue, path);
}

static bool enter_once(struct walk *walk, const char *resolved)
{
    size_t size = strlen(resolved) + 1;
    uint64_t hash = map_hash(resolved, size, 0);

    for (struct map_link *at = map_first(&walk->entered, hash); at; at = map_next(at))
        if (strcmp(container_of(at, struct entered, by_path)->path, resolved) == 0)
            return false;

    struct entered *entered = alloc_zeroed(1, sizeof *entered + size);
    memcpy(entered->path, resolved, size);
    map_insert(&walk->entered, &entered->by_path, hash);
    list_append(&walk->directories, &entered->link);
    return true;
}

static void visit(struct walk *walk, const struct walk_find *find)
{
    const struct source_entry *entry = find->entry;
    bool is_root = find->path == find->root;
    const char *relative = is_root ? strrchr(find->path, '/') + 1
                                   : find->path + strlen(find->root) + (find->root[1] != '\0');
    const char *reason;

    principal_check_mounts(walk->as, find->path, find->entry);
    if (entry->status == -EHOSTDOWN) {
        add_root(walk, &walk->stalled, find->path);
        return;
    }

    bool is_directory = entry->kind == SOURCE_DIRECTORY;
    bool is_taken = is_directory
                        ? is_root || filter_takes_directory(walk->filter, find->path, relative)
                        : filter_takes_file(walk->filter, find->path, relative);
    /* A socket in a tree is nobody's concern, but a target that is missing is, filter or no. */
    if (is_root ? entry->status < 0 || entry->kind == SOURCE_OTHER
                : is_taken && entry->status < 0) {
        int status = lookup_failure(entry, &reason);

        walk->failed(walk, find->path, status, reason);
    } else if (is_taken && is_directory && enter_once(walk, entry->path)) {
        add_directory(walk, &walk->queue, find->root, find->path);
    } else if (is_taken && entry->kind == SOURCE_FILE) {
        walk->found(walk, find);
    }
}

static void start_more(struct walk *walk);

static void end_step(struct walk_step *step)
{
    struct walk *walk = step->walk;

    for (size_t i = 0; i < step->path_count; i++)
        free(step->paths[i]);
    free(step->paths);
    free(step->root);
    free(step->entries);
    free(step);
    walk->active--;
    start_more(walk);
    if (!walk_is_idle(walk))
        return;
    for (struct entered *entered; (entered = list_pop(&walk->directories, struct entered, link));) {
        map_remove(&walk->entered, &entered->by_path);
        free(entered);
    }
    walk->done(walk);
}

static void visit_slice(struct task *task)
{
    struct walk_step *step = container_of(task, struct walk_step, slice);
    size_t end = MIN(step->position + SLICE, step->entry_count);

    for (; step->position < end; step->position++) {
        struct source_entry *entry = &step->entries[step->position];
        char *joined = step->root ? name_join(step->paths[0], entry->name) : NULL;
        const char *path = joined ? joined : step->paths[step->position];

        if (!step->walk->is_cancelled)
            visit(step->walk,
                  &(struct walk_find){joined ? step->root : path, path, entry, step->asked_at});
        source_entry_clear(entry);
        free(joined);
    }
    if (end < step->entry_count) {
        inbox_post(step->walk->as->cache->inbox, task);
        return;
    }
    if (step->root && step->entry_count)
        folder_note_listing(step->walk->as, step->paths[0], step->entry_count);
    end_step(step);
}

static void on_resolved(struct source_resolve *resolve)
{
    struct walk_step *step = container_of(resolve, struct walk_step, resolve);

    step->entries = resolve->entries;
    step->entry_count = resolve->count;
    visit_slice(&step->slice);
}

static void on_listed(struct source_list *list)
{
    struct walk_step *step = container_of(list, struct walk_step, list);
    struct walk *walk = step->walk;

    if (list->error.code == -EHOSTDOWN)
        add_directory(walk, &walk->stalled, step->root, step->paths[0]);
    else if (list->error.code < 0)
        walk->failed(walk, step->paths[0], list->error.code, list->error.text);
    step->entries = list->entries;
    step->entry_count = list->count;
    visit_slice(&step->slice);
}

static void start_step(struct walk_step *step)
{
    const struct principal *as = step->walk->as;

    step->asked_at = clock_now();
    step->slice.done = visit_slice;
    if (step->walk->is_cancelled) {
        inbox_post(as->cache->inbox, &step->slice);
    } else if (step->root) {
        step->list = (struct source_list){
            .as = &as->identity,
            .path = step->paths[0],
            .check_access = true,
            .timeout = TIMEOUT_LONG,
            .done = on_listed,
        };
        sources_list(as->cache->sources, &step->list);
    } else {
        step->resolve = (struct source_resolve){
            .as = &as->identity,
            .paths = (const char *const *)step->paths,
            .count = step->path_count,
            .timeout = TIMEOUT_LONG,
            .done = on_resolved,
        };
        sources_resolve(as->cache->sources, &step->resolve);
    }
}

static void start_more(struct walk *walk)
{
    for (; walk->active < MAX_ACTIVE && !list_is_empty(&walk->queue); walk->active++)
        start_step(list_pop(&walk->queue, struct walk_step, link));
}

void walk_go(struct walk *walk)
{
    list_splice(&walk->queue, &walk->stalled);
    start_more(walk);
}

void walk_cancel(struct walk *walk)
{
    walk->is_cancelled = true;
}

bool walk_is_idle(const struct walk *walk)
{
    return !walk->active && list_is_empty(&walk->queue) && list_is_empty(&walk->stalled);
}
