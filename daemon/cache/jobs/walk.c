#include "daemon/cache/jobs/walk.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/sliced_loop.h"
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
    struct string_list paths;
    char *root;                        /* for a directory */
    struct source_directory directory; /* as it was found; the path is NULL if it was not */

    double asked_at;
    struct source_resolve resolve;
    struct source_list list;
    struct source_entry *entries;
    struct sliced_loop visits;
};

void walk_init(struct walk *walk)
{
    list_init(&walk->queue);
    list_init(&walk->stalled);
}

static struct walk_step *step_new(struct walk *walk, struct list *queue)
{
    struct walk_step *step = alloc_one(struct walk_step);

    step->walk = walk;
    list_append(queue, &step->link);
    return step;
}

static void add_root(struct walk *walk, struct list *queue, const char *path)
{
    struct walk_step *last = list_is_empty(queue)
                                 ? step_new(walk, queue)
                                 : container_of(queue->previous, struct walk_step, link);

    if (last->root || last->paths.count == ROOT_BATCH)
        last = step_new(walk, queue);
    string_list_add(&last->paths, path);
}

static struct walk_step *add_directory(struct walk *walk, struct list *queue, const char *root,
                                       const char *path)
{
    struct walk_step *step = step_new(walk, queue);

    step->root = alloc_string(root);
    string_list_add(&step->paths, path);
    return step;
}

/*
 * It is listed by its handle, without looking up the names above it again. So what is found in it
 * is only as recent as those lookups.
 */
static void add_found_directory(struct walk *walk, const struct walk_find *find)
{
    struct walk_step *step = add_directory(walk, &walk->queue, find->root, find->path);

    step->directory = (struct source_directory){alloc_string(source_entry_client_path(find->entry)),
                                                find->entry->file};
    step->asked_at = find->asked_at;
}

void walk_add(struct walk *walk, const char *path)
{
    add_root(walk, &walk->queue, path);
}

static void visit(struct walk *walk, const struct walk_find *find)
{
    const struct source_entry *entry = find->entry;
    bool is_root = find->path == find->root;
    const char *reason;

    if (entry->status == -EHOSTDOWN || entry->awaits_client) {
        add_root(walk, &walk->stalled, find->path);
        return;
    }

    bool is_directory = entry->kind == SOURCE_DIRECTORY;
    bool is_taken = is_directory
                        ? is_root || filter_takes_directory(walk->filter, find->root, find->path)
                        : filter_takes_file(walk->filter, find->root, find->path);
    /*
     * A target that cannot be read is always an error. Below a target, only what the filter takes
     * is, and special files such as sockets are skipped.
     */
    if (is_root ? entry->status < 0 || entry->kind == SOURCE_OTHER
                : is_taken && entry->status < 0) {
        int status = lookup_failure(entry, &reason);

        walk->failed(walk, find->path, status, reason);
    } else if (is_taken && is_directory &&
               set_add(&walk->entered, entry->path, strlen(entry->path))) {
        add_found_directory(walk, find);
    } else if (is_taken && entry->kind == SOURCE_FILE) {
        walk->found(walk, find);
    }
}

static void start_more(struct walk *walk);

static void end_step(struct sliced_loop *loop)
{
    struct walk_step *step = container_of(loop, struct walk_step, visits);
    struct walk *walk = step->walk;

    if (step->root && loop->count)
        folder_note_listing(walk->as, step->paths.items[0], loop->count);
    string_list_clear(&step->paths);
    free(step->root);
    free(step->directory.path);
    free(step->entries);
    free(step);
    walk->active--;
    start_more(walk);
    if (!walk_is_idle(walk))
        return;
    set_clear(&walk->entered);
    walk->done(walk);
}

static void visit_entry(struct sliced_loop *loop, size_t index)
{
    struct walk_step *step = container_of(loop, struct walk_step, visits);
    struct source_entry *entry = &step->entries[index];
    char *joined = step->root ? name_join(step->paths.items[0], entry->name) : NULL;
    const char *path = joined ? joined : step->paths.items[index];

    if (!step->walk->is_cancelled)
        visit(step->walk,
              &(struct walk_find){joined ? step->root : path, path, entry, step->asked_at});
    source_entry_clear(entry);
    free(joined);
}

static void visit_entries(struct walk_step *step, struct source_entry *entries, size_t count)
{
    step->entries = entries;
    sliced_loop_start(&step->visits, step->walk->as->catalog->inbox, count, visit_entry, end_step);
}

static void on_resolved(struct source_resolve *resolve)
{
    visit_entries(container_of(resolve, struct walk_step, resolve), resolve->entries,
                  resolve->count);
}

static void on_listed(struct source_list *list)
{
    struct walk_step *step = container_of(list, struct walk_step, list);
    struct walk *walk = step->walk;

    if (list->error.code == -EHOSTDOWN)
        add_directory(walk, &walk->stalled, step->root, step->paths.items[0]);
    else if (list->error.code < 0)
        walk->failed(walk, step->paths.items[0], list->error.code, list->error.text);
    visit_entries(step, list->entries, list->count);
}

static void start_step(struct walk_step *step)
{
    const struct principal *as = step->walk->as;

    if (!step->directory.path)
        step->asked_at = clock_now();
    if (step->walk->is_cancelled) {
        visit_entries(step, NULL, 0);
    } else if (step->root) {
        step->list = (struct source_list){
            .as = &as->identity,
            .path = step->paths.items[0],
            .known = step->directory.path ? &step->directory : NULL,
            .check_access = true,
            .timeout = TIMEOUT_LONG,
            .done = on_listed,
        };
        sources_list(as->catalog->sources, &step->list);
    } else {
        step->resolve = (struct source_resolve){
            .as = &as->identity,
            .paths = string_list_items(&step->paths),
            .count = step->paths.count,
            .timeout = TIMEOUT_LONG,
            .done = on_resolved,
        };
        sources_resolve(as->catalog->sources, &step->resolve);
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
