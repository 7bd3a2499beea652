#include "daemon/source/resolve/translation.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/common/alloc.h"
#include "proto/path.h"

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
    mount_view_lock(view);

    struct translation result = translate(view, client_path);
    char *unused = NULL;
    struct mount_match *match = result.status ? match_for(view, client_path, &unused) : NULL;
    if (match)
        mount_match_retry(match);
    mount_view_unlock(view);
    free(unused);
    return result;
}

struct translation mount_view_doubt(struct mount_view *view, const char *client_path)
{
    char *unused = NULL;

    mount_view_lock(view);
    struct mount_match *match = view->table ? match_for(view, client_path, &unused) : NULL;
    if (match && match->state == MOUNT_MATCH_CONFIRMED) {
        match->state = MOUNT_MATCH_DUE;
        match->refusal = 0;
    }

    struct translation result =
        match ? refusal_of(view, match) : (struct translation){.status = -ESTALE};
    mount_view_unlock(view);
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

    char *path =
        mount_view_lock(view) ? daemon_path_of(view, client_path) : alloc_string(client_path);
    mount_view_unlock(view);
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
    mount_view_lock(view);
    for (size_t i = 0; i < view->matches.count; i++) {
        const struct mount_question *places = &view->matches.items[i].places;

        if (!path_is_under(daemon_path, places->daemon_path))
            continue;

        char *path = mount_match_rebase(daemon_path, places->daemon_path, places->client_path);
        add_if_it_leads_to(view, path, daemon_path, paths);
        free(path);
    }
    add_if_it_leads_to(view, daemon_path, daemon_path, paths);
    mount_view_unlock(view);
}

char *mount_view_client_path(struct mount_view *view, const char *daemon_path)
{
    struct string_list paths = {0};

    mount_view_add_client_paths(view, daemon_path, &paths);
    char *first = paths.count ? alloc_string(paths.items[0]) : NULL;
    string_list_clear(&paths);
    return first;
}

void mount_view_add_mounted_parts(struct mount_view *view, const char *directory,
                                  struct string_list *paths)
{
    if (!view)
        return;
    mount_view_lock(view);
    for (size_t i = 0; i < view->matches.count; i++) {
        const struct mount_question *places = &view->matches.items[i].places;

        if (path_is_under(places->daemon_path, directory))
            add_if_it_leads_to(view, places->client_path, places->daemon_path, paths);
    }
    for (size_t i = 0; i < view->shared_tops.count; i++) {
        const char *shared = view->shared_tops.items[i];

        if (path_is_under(shared, directory))
            add_if_it_leads_to(view, shared, shared, paths);
    }
    mount_view_unlock(view);
}
