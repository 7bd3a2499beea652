/* A principal is a uid, its groups and the mounts that it sees. Access is decided for each. */
#pragma once

#include "daemon/arena/index.h"
#include "daemon/cache/catalog/catalog.h"
#include "daemon/source/mount_view.h"

struct principal {
    struct list link;
    struct catalog *catalog;
    unsigned references;
    struct identity identity; /* it owns the groups and the view */
    uint64_t view_id;         /* 0 if the daemon cannot see its mounts */
    unsigned connections;

    struct list folders;
    unsigned sessions;
    struct index index; /* open while there are sessions */
    /*
     * Names are kept up to date only while their principal has a session. So a name or a grant is
     * valid only in the generation in which it was checked. A new generation starts when the first
     * session begins, and when the last one ends.
     */
    uint32_t generation;
};

/* Copies the uid and the groups. Returns a new reference. */
struct principal *principal_get(struct catalog *catalog, const struct identity *identity,
                                uint64_t view_id);

/* The same, for a new connection. Takes `view`, which is NULL if the mounts cannot be seen. */
struct principal *principal_connect(struct catalog *catalog, const struct identity *identity,
                                    struct mount_view *view);
void principal_disconnect(struct principal *principal);

struct principal *principal_ref(struct principal *principal);
void principal_unref(struct principal *principal);

int principal_begin_session(struct principal *principal, struct error *error);
void principal_end_session(struct principal *principal);

/* Whether its names are kept up to date, or need not be because `revalidate` is off. */
bool principal_is_swept(const struct principal *principal);

/* Whether it may see and change what `owner` made: true for that user, and for root. */
bool principal_may_manage(const struct principal *principal, uid_t owner);

/* See mount_view_confinement(). */
static inline uint64_t principal_confinement(const struct principal *principal)
{
    return mount_view_confinement(principal->identity.view);
}

/*
 * Whether it may know of the paths in a request that was made under that confinement. Unrelated
 * pods often share a uid, and uid 0 most of all.
 */
bool principal_shares_mounts(const struct principal *principal, uint64_t confinement);

/* Whether a path of the daemon's lies under its mounts. */
bool principal_has_mounted(const struct principal *principal, const char *daemon_path);

/* The key of a path in the catalog's maps of names and folders. */
static inline uint64_t principal_hash_path(const struct principal *principal, const char *path,
                                           size_t length)
{
    return map_hash(path, length, (uintptr_t)principal);
}
