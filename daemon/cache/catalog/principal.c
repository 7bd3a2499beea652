#include "daemon/cache/catalog/principal.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"

static bool identity_equal(const struct identity *a, const struct identity *b)
{
    return a->uid == b->uid && a->gid == b->gid && a->group_count == b->group_count &&
           memcmp(a->groups, b->groups, a->group_count * sizeof *a->groups) == 0;
}

struct principal *principal_get(struct catalog *catalog, const struct identity *identity,
                                uint64_t view_id)
{
    list_for_each (known, &catalog->principals, struct principal, link)
        if (known->view_id == view_id && identity_equal(&known->identity, identity))
            return principal_ref(known);

    struct principal *principal = alloc_one(struct principal);
    principal->catalog = catalog;
    principal->references = 1;
    principal->identity = *identity;
    principal->identity.groups = alloc_zeroed(identity->group_count, sizeof(gid_t));
    memcpy(principal->identity.groups, identity->groups, identity->group_count * sizeof(gid_t));
    principal->identity.view = view_id ? sources_new_view(catalog->sources) : NULL;
    principal->view_id = view_id;
    principal->generation = 1;
    list_init(&principal->folders);
    list_append(&catalog->principals, &principal->link);
    return principal;
}

/* A mount that is made later changes a view's id, but all of one process must be one principal. */
static uint64_t id_of(const struct catalog *catalog, const struct identity *identity,
                      struct mount_view *view)
{
    list_for_each (known, &catalog->principals, struct principal, link)
        if (identity_equal(&known->identity, identity) &&
            mount_views_watch_same_mounts(known->identity.view, view))
            return known->view_id;
    return mount_view_id(view, catalog->settings->isolates_results);
}

struct principal *principal_connect(struct catalog *catalog, const struct identity *identity,
                                    struct mount_view *view)
{
    struct principal *principal =
        principal_get(catalog, identity, view ? id_of(catalog, identity, view) : 0);

    if (view)
        mount_view_replace(principal->identity.view, view);
    principal->connections++;
    return principal;
}

void principal_disconnect(struct principal *principal)
{
    if (!--principal->connections)
        mount_view_unwatch(principal->identity.view);
}

struct principal *principal_ref(struct principal *principal)
{
    principal->references++;
    return principal;
}

void principal_unref(struct principal *principal)
{
    if (!principal || --principal->references)
        return;
    assert(!principal->sessions && list_is_empty(&principal->folders));
    list_remove(&principal->link);
    mount_view_free(principal->identity.view);
    free(principal->identity.groups);
    free(principal);
}

static void next_generation(struct principal *principal)
{
    if (principal->catalog->settings->revalidate > 0)
        principal->generation++;
}

int principal_begin_session(struct principal *principal, struct error *error)
{
    if (!principal->sessions) {
        if (index_open(&principal->index, error) < 0)
            return error->code;
        next_generation(principal);
    }
    principal->sessions++;
    return 0;
}

void principal_end_session(struct principal *principal)
{
    if (--principal->sessions)
        return;
    index_close(&principal->index);
    next_generation(principal);
}

bool principal_is_swept(const struct principal *principal)
{
    return principal->sessions || principal->catalog->settings->revalidate == 0;
}

bool principal_may_manage(const struct principal *principal, uid_t owner)
{
    return principal->identity.uid == 0 || principal->identity.uid == owner;
}

bool principal_shares_mounts(const struct principal *principal, uint64_t confinement)
{
    uint64_t own = principal_confinement(principal);

    return !own || own == confinement;
}

bool principal_has_mounted(const struct principal *principal, const char *daemon_path)
{
    char *path = mount_view_client_path(principal->identity.view, daemon_path);
    bool is_mounted = path;

    free(path);
    return is_mounted;
}
