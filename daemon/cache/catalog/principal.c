#include "daemon/cache/catalog/principal.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"

static bool identity_equal(const struct identity *a, const struct identity *b)
{
    return a->uid == b->uid && a->gid == b->gid && a->group_count == b->group_count &&
           memcmp(a->groups, b->groups, a->group_count * sizeof *a->groups) == 0;
}

struct principal *principal_get(struct catalog *catalog, const struct identity *identity,
                                uint64_t view)
{
    list_for_each (known, &catalog->principals, struct principal, link)
        if (known->view == view && identity_equal(&known->identity, identity))
            return principal_ref(known);

    struct principal *principal = alloc_one(struct principal);
    principal->catalog = catalog;
    principal->references = 1;
    principal->identity = *identity;
    principal->identity.groups = alloc_zeroed(identity->group_count, sizeof(gid_t));
    memcpy(principal->identity.groups, identity->groups, identity->group_count * sizeof(gid_t));
    principal->view = view;
    principal->generation = 1;
    list_init(&principal->folders);
    list_append(&catalog->principals, &principal->link);
    return principal;
}

static uint64_t view_of(const struct catalog *catalog, const struct mount_table *mounts)
{
    if (!mounts)
        return 0;
    return catalog->settings->isolates_results ? mount_table_strict_id(mounts)
                                               : mount_table_id(mounts);
}

struct principal *principal_of_process(struct catalog *catalog, const struct identity *identity,
                                       struct mount_table *mounts)
{
    struct principal *principal = principal_get(catalog, identity, view_of(catalog, mounts));

    mount_table_free(principal->mounts);
    principal->mounts = mounts;
    return principal;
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
    mount_table_free(principal->mounts);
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

void principal_check_mounts(const struct principal *principal, const char *asked,
                            struct source_entry *entry)
{
    const struct sources *sources = principal->catalog->sources;

    if (entry->status < 0 || !principal->mounts ||
        (sources_see_same_file(sources, principal->mounts, entry->path) &&
         (strcmp(asked, entry->path) == 0 ||
          sources_see_same_file(sources, principal->mounts, asked))))
        return;
    entry->status = -EXDEV;
    free(entry->reason);
    entry->reason = alloc_string("this process's mounts differ from the daemon's at that path");
}
