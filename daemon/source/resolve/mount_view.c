/* Keeps a view up to date with both mount tables, and has its questions answered. */
#include <poll.h>
#include <stdlib.h>

#include "daemon/common/alloc.h"
#include "daemon/source/resolve/mount_view_state.h"

static uint64_t hash_text(const char *text, uint64_t seed)
{
    return map_hash(text, strlen(text), seed);
}

/* Notes a served directory at which the daemon or the client has a mount. */
static void compare_top(struct mount_view *view, const char *top, bool *differs)
{
    if (router_shows_same_file(view->router, view->table, top))
        string_list_add(&view->shared_tops, top);
    else
        *differs = true;
}

static void compare_tables(struct mount_view *view)
{
    const struct router *router = view->router;
    bool differs = !mount_tables_show_same_file(router_mounts(router), view->table, "/");
    struct string_list tops = router_source_tops(router);
    uint64_t sum = 0;

    mount_matches_update(&view->matches, router, view->table, &tops);
    string_list_clear(&view->shared_tops);
    for (size_t i = 0; i < tops.count; i++)
        compare_top(view, tops.items[i], &differs);
    for (size_t i = 0; i < view->table->count; i++)
        if (router_serves(router, view->table->mounts[i].point))
            compare_top(view, view->table->mounts[i].point, &differs);
    string_list_clear(&tops);

    for (size_t i = 0; i < view->shared_tops.count; i++)
        sum += hash_text(view->shared_tops.items[i], 0);
    for (size_t i = 0; i < view->matches.count; i++) {
        const struct mount_question *places = &view->matches.items[i].places;

        if (view->matches.items[i].state == MOUNT_MATCH_CONFIRMED)
            sum += hash_text(places->client_path, hash_text(places->daemon_path, 0));
    }
    view->confinement = differs || view->matches.count ? sum | 1 : 0;
    view->compared_at = router_revision(router);
}

bool mount_view_lock(struct mount_view *view)
{
    router_lock(view->router);
    if (view->table && view->compared_at != router_revision(view->router))
        compare_tables(view);
    return view->confinement;
}

void mount_view_set_table(struct mount_view *view, char *text)
{
    if (text && view->text && strcmp(text, view->text) == 0) {
        free(text);
        return;
    }
    free(view->text);
    mount_table_free(view->table);
    view->text = text;
    view->table = text ? mount_table_parse(alloc_string(text)) : NULL;
    view->compared_at = 0;
}

struct mount_view *mount_view_new(struct router *router)
{
    struct mount_view *view = alloc_one(struct mount_view);

    view->router = router;
    return view;
}

void mount_view_free(struct mount_view *view)
{
    if (!view)
        return;
    if (view->watch)
        fclose(view->watch);
    mount_view_set_table(view, NULL);
    string_list_clear(&view->shared_tops);
    mount_matches_clear(&view->matches);
    free(view);
}

struct mount_view *mount_view_watch(struct router *router, pid_t pid)
{
    FILE *watch = mountinfo_open(pid);
    if (!watch)
        return NULL;

    struct mount_view *view = mount_view_new(router);
    view->watch = watch;
    mount_view_set_table(view, mountinfo_read(watch));
    if (view->table)
        return view;
    mount_view_free(view);
    return NULL;
}

/* A table that is no longer watched gets out of date, so it is kept only if it confines. */
void mount_view_unwatch(struct mount_view *view)
{
    if (!view)
        return;
    mount_view_refresh(view);
    if (!mount_view_lock(view))
        mount_view_set_table(view, NULL);

    FILE *watch = view->watch;
    view->watch = NULL;
    view->can_answer = false;
    mount_view_unlock(view);
    if (watch)
        fclose(watch);
}

void mount_view_replace(struct mount_view *view, struct mount_view *newer)
{
    router_lock(view->router);
    FILE *old_watch = view->watch;
    view->watch = newer->watch;
    newer->watch = old_watch;
    mount_view_set_table(view, newer->text);
    newer->text = NULL;
    mount_view_unlock(view);
    mount_view_free(newer);
}

void mount_view_refresh(struct mount_view *view)
{
    if (!view)
        return;
    router_lock(view->router);
    if (view->watch) {
        struct pollfd watch = {.fd = fileno(view->watch), .events = POLLPRI};

        view->has_changed |= poll(&watch, 1, 0) > 0;
        char *text = view->has_changed ? mountinfo_read(view->watch) : NULL;
        if (text) {
            mount_view_set_table(view, text);
            view->has_changed = false;
        }
    }
    mount_view_unlock(view);
}

/* No two living namespaces share a mount's id, and a watch keeps its namespace alive. */
bool mount_views_watch_same_mounts(struct mount_view *a, struct mount_view *b)
{
    if (!a || !b)
        return false;
    router_lock(a->router);
    bool is_same = a->watch && b->watch && mount_table_id(a->table) == mount_table_id(b->table);
    mount_view_unlock(a);
    return is_same;
}

uint64_t mount_view_id(struct mount_view *view, bool is_strict)
{
    bool is_confined = mount_view_lock(view);
    const struct mount_table *table = view->table;
    uint64_t id = is_strict || is_confined ? mount_table_strict_id(table) : mount_table_id(table);

    for (size_t i = 0; is_confined && i < table->count; i++)
        id = mount_hash(&table->mounts[i], id + table->mounts[i].id);
    mount_view_unlock(view);
    return id | MOUNT_VIEW_EMPTY;
}

uint64_t mount_view_confinement(struct mount_view *view)
{
    if (!view)
        return 0;
    mount_view_lock(view);
    uint64_t confinement = view->confinement;
    mount_view_unlock(view);
    return confinement;
}

size_t mount_view_ask(struct mount_view *view, struct mount_question **questions)
{
    size_t count = 0;

    *questions = NULL;
    if (!view)
        return 0;
    mount_view_refresh(view);
    mount_view_lock(view);
    view->can_answer = true;
    for (size_t i = 0; i < view->matches.count; i++) {
        const struct mount_question *places = &view->matches.items[i].places;

        if (view->matches.items[i].state != MOUNT_MATCH_DUE)
            continue;
        *questions = alloc_grow(*questions, count, sizeof **questions);
        (*questions)[count++] =
            (struct mount_question){alloc_string(places->client_path),
                                    alloc_string(places->daemon_path), places->needs_times};
    }
    mount_view_unlock(view);
    return count;
}

void mount_questions_free(struct mount_question *questions, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(questions[i].client_path);
        free(questions[i].daemon_path);
    }
    free(questions);
}

bool mount_view_confirm(struct mount_view *view, const struct mount_question *question,
                        const struct file_version *stated, const struct source_entry *found)
{
    mount_view_lock(view);
    struct mount_match *match = mount_matches_find(&view->matches, question);
    if (match)
        mount_match_judge(match, stated, found);

    view->compared_at = 0;
    bool is_confirmed = match && match->state == MOUNT_MATCH_CONFIRMED;
    mount_view_unlock(view);
    return is_confirmed;
}
