/* A mount view in the saved state: its table, and the matches that were confirmed. */
#include <stdlib.h>

#include "daemon/common/alloc.h"
#include "daemon/common/json.h"
#include "daemon/source/resolve/mount_view_state.h"

json_t *mount_view_save(struct mount_view *view)
{
    if (!mount_view_confinement(view))
        return NULL;

    json_t *matches = json_build("[]");
    mount_view_lock(view);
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
    mount_view_unlock(view);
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
    mount_view_set_table(view, text ? text : alloc_string(""));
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
    mount_view_unlock(view);
}
