/*
 * The loop thread and the sources' thread both use a view, and every answer depends on the daemon's
 * mounts too. So the router's lock protects it.
 */
#include "daemon/source/mount_view.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "daemon/common/alloc.h"
#include "daemon/common/json.h"
#include "daemon/source/resolve/mount_match.h"
#include "daemon/source/resolve/translation.h"
#include "proto/path.h"

struct mount_view {
    struct router *router;
    FILE *watch; /* the client's mountinfo; it polls as POLLPRI once after each change */
    bool has_changed;
    char *text; /* of `table` */
    struct mount_table *table;
    bool can_answer; /* a client that answers questions has used it */

    /* From comparing the two tables. */
    uint64_t compared_at; /* the router's revision, or 0 */
    uint64_t confinement;
    struct string_list shared_tops; /* served, and the same for both */
    struct mount_matches matches;
};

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

/* Takes the lock, and returns whether the view is confined. */
static bool enter(struct mount_view *view)
{
    router_lock(view->router);
    if (view->table && view->compared_at != router_revision(view->router))
        compare_tables(view);
    return view->confinement;
}

static void leave(const struct mount_view *view)
{
    router_unlock(view->router);
}

/* Takes `text`, which is NULL for no table. */
static void set_table(struct mount_view *view, char *text)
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
    set_table(view, NULL);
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
    set_table(view, mountinfo_read(watch));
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
    if (!enter(view))
        set_table(view, NULL);

    FILE *watch = view->watch;
    view->watch = NULL;
    view->can_answer = false;
    leave(view);
    if (watch)
        fclose(watch);
}

void mount_view_replace(struct mount_view *view, struct mount_view *newer)
{
    router_lock(view->router);
    FILE *old_watch = view->watch;
    view->watch = newer->watch;
    newer->watch = old_watch;
    set_table(view, newer->text);
    newer->text = NULL;
    leave(view);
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
            set_table(view, text);
            view->has_changed = false;
        }
    }
    leave(view);
}

/* No two living namespaces share a mount's id, and a watch keeps its namespace alive. */
bool mount_views_watch_same_mounts(struct mount_view *a, struct mount_view *b)
{
    if (!a || !b)
        return false;
    router_lock(a->router);
    bool is_same = a->watch && b->watch && mount_table_id(a->table) == mount_table_id(b->table);
    leave(a);
    return is_same;
}

uint64_t mount_view_id(struct mount_view *view, bool is_strict)
{
    bool is_confined = enter(view);
    const struct mount_table *table = view->table;
    uint64_t id = is_strict || is_confined ? mount_table_strict_id(table) : mount_table_id(table);

    for (size_t i = 0; is_confined && i < table->count; i++)
        id = mount_hash(&table->mounts[i], id + table->mounts[i].id);
    leave(view);
    return id | MOUNT_VIEW_EMPTY;
}

uint64_t mount_view_confinement(struct mount_view *view)
{
    if (!view)
        return 0;
    enter(view);
    uint64_t confinement = view->confinement;
    leave(view);
    return confinement;
}

static struct mount_match *match_for(const struct mount_view *view, const char *path,
                                     char **daemon_path)
{
    return mount_matches_apply(&view->matches, view->router, view->table, path,
                               path_length_before_dot_dot(path), daemon_path);
}

/* -ESTALE makes the client ask again, and it is then sent the question. */
static struct translation refusal_of(const struct mount_view *view, const struct mount_match *match)
{
    if (match->state == MOUNT_MATCH_DUE && !match->refusal)
        return (struct translation){
            .status = view->can_answer ? -ESTALE : -EXDEV,
            .reason = "this process's mounts differ from the daemon's at that path, and its "
                      "featurecache library has not confirmed them"};
    if (source_is_outage(match->refusal))
        return (struct translation){.status = match->refusal};
    return (struct translation){
        .status = -EXDEV,
        .reason = match->refusal == -EACCES
                      ? "this process's mount is part of a source, but this user may not search "
                        "the directories above that part"
                      : "this process's mount is named like a source, but is another directory"};
}

static struct translation translate(const struct mount_view *view, const char *path)
{
    struct translation result = {0};
    const struct mount_match *match =
        view->table ? match_for(view, path, &result.daemon_path) : NULL;

    if (match && match->state == MOUNT_MATCH_CONFIRMED) {
        result.top = strlen(match->places.daemon_path);
        result.inode = match->inode;
    } else if (match) {
        free(result.daemon_path);
        result = refusal_of(view, match);
    } else if (view->table && !router_shows_same_file(view->router, view->table, path)) {
        result.status = -EXDEV;
        result.reason = "this process's mounts differ from the daemon's at that path, which is in "
                        "no source; if it is a link to one, give the real path";
    }
    return result;
}

struct translation mount_view_translate(struct mount_view *view, const char *client_path)
{
    if (!view)
        return (struct translation){0};
    enter(view);

    struct translation result = translate(view, client_path);
    char *unused = NULL;
    struct mount_match *match = result.status ? match_for(view, client_path, &unused) : NULL;
    if (match)
        mount_match_retry(match);
    leave(view);
    free(unused);
    return result;
}

struct translation mount_view_doubt(struct mount_view *view, const char *client_path)
{
    char *unused = NULL;

    enter(view);
    struct mount_match *match = view->table ? match_for(view, client_path, &unused) : NULL;
    if (match && match->state == MOUNT_MATCH_CONFIRMED) {
        match->state = MOUNT_MATCH_DUE;
        match->refusal = 0;
    }

    struct translation result =
        match ? refusal_of(view, match) : (struct translation){.status = -ESTALE};
    leave(view);
    free(unused);
    return result;
}

static char *daemon_path_of(const struct mount_view *view, const char *client_path)
{
    struct translation result = translate(view, client_path);

    return result.status || result.daemon_path ? result.daemon_path : alloc_string(client_path);
}

char *mount_view_daemon_path(struct mount_view *view, const char *client_path)
{
    if (!view)
        return alloc_string(client_path);

    char *path = enter(view) ? daemon_path_of(view, client_path) : alloc_string(client_path);
    leave(view);
    return path;
}

/* The client may have covered the path with another mount. */
static void add_if_it_leads_to(const struct mount_view *view, const char *client_path,
                               const char *daemon_path, struct string_list *paths)
{
    char *reached = daemon_path_of(view, client_path);

    if (reached && strcmp(reached, daemon_path) == 0 && !string_list_has(paths, client_path))
        string_list_add(paths, client_path);
    free(reached);
}

void mount_view_add_client_paths(struct mount_view *view, const char *daemon_path,
                                 struct string_list *paths)
{
    if (!mount_view_confinement(view)) {
        string_list_add(paths, daemon_path);
        return;
    }
    enter(view);
    for (size_t i = 0; i < view->matches.count; i++) {
        const struct mount_question *places = &view->matches.items[i].places;

        if (!path_is_under(daemon_path, places->daemon_path))
            continue;

        char *path = mount_match_rebase(daemon_path, places->daemon_path, places->client_path);
        add_if_it_leads_to(view, path, daemon_path, paths);
        free(path);
    }
    add_if_it_leads_to(view, daemon_path, daemon_path, paths);
    leave(view);
}

char *mount_view_client_path(struct mount_view *view, const char *daemon_path)
{
    struct string_list paths = {0};

    mount_view_add_client_paths(view, daemon_path, &paths);
    char *first = paths.count ? alloc_string(paths.items[0]) : NULL;
    string_list_clear(&paths);
    return first;
}

void mount_view_add_mounted_parts(struct mount_view *view, const char *daemon_path,
                                  struct string_list *paths)
{
    if (!view)
        return;
    enter(view);
    for (size_t i = 0; i < view->matches.count; i++) {
        const struct mount_question *places = &view->matches.items[i].places;

        if (path_is_under(places->daemon_path, daemon_path))
            add_if_it_leads_to(view, places->client_path, places->daemon_path, paths);
    }
    for (size_t i = 0; i < view->shared_tops.count; i++) {
        const char *top = view->shared_tops.items[i];

        if (path_is_under(top, daemon_path))
            add_if_it_leads_to(view, top, top, paths);
    }
    leave(view);
}

size_t mount_view_ask(struct mount_view *view, struct mount_question **questions)
{
    size_t count = 0;

    *questions = NULL;
    if (!view)
        return 0;
    mount_view_refresh(view);
    enter(view);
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
    leave(view);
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
    enter(view);
    struct mount_match *match = mount_matches_find(&view->matches, question);
    if (match)
        mount_match_judge(match, stated, found);

    view->compared_at = 0;
    bool is_confirmed = match && match->state == MOUNT_MATCH_CONFIRMED;
    leave(view);
    return is_confirmed;
}

json_t *mount_view_save(struct mount_view *view)
{
    if (!mount_view_confinement(view))
        return NULL;

    json_t *matches = json_build("[]");
    enter(view);
    for (size_t i = 0; i < view->matches.count; i++) {
        const struct mount_match *match = &view->matches.items[i];

        if (match->state == MOUNT_MATCH_CONFIRMED)
            json_push(matches, json_build("{so so sb sI sI sI}", "client_path",
                                          json_path(match->places.client_path), "daemon_path",
                                          json_path(match->places.daemon_path), "needs_times",
                                          match->places.needs_times, "client_mount",
                                          (json_int_t)match->client_mount, "daemon_mount",
                                          (json_int_t)match->daemon_mount, "inode",
                                          (json_int_t)match->inode));
    }

    json_t *saved = json_build("{so so}", "mountinfo", json_path(view->text), "matches", matches);
    leave(view);
    return saved;
}

static uint64_t saved_number(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

void mount_view_restore(struct mount_view *view, const json_t *saved)
{
    const json_t *matches = json_object_get(saved, "matches");
    char *text = json_path_value(json_object_get(saved, "mountinfo"));

    router_lock(view->router);
    set_table(view, text ? text : alloc_string(""));
    for (size_t i = 0; i < json_array_size(matches); i++) {
        const json_t *item = json_array_get(matches, i);
        struct mount_match match = {
            .places = {json_path_value(json_object_get(item, "client_path")),
                       json_path_value(json_object_get(item, "daemon_path")),
                       json_is_true(json_object_get(item, "needs_times"))},
            .client_mount = saved_number(item, "client_mount"),
            .daemon_mount = saved_number(item, "daemon_mount"),
            .state = MOUNT_MATCH_CONFIRMED,
            .inode = saved_number(item, "inode"),
        };

        if (match.places.client_path && match.places.daemon_path &&
            match.places.client_path[0] == '/' && match.places.daemon_path[0] == '/')
            mount_matches_add(&view->matches, &match);
        free(match.places.client_path);
        free(match.places.daemon_path);
    }
    leave(view);
}
