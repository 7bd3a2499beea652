/* A principal is a uid, its groups and the mounts that it sees. Access is decided for each. */
#pragma once

#include "daemon/arena/index.h"
#include "daemon/cache/catalog/catalog.h"
#include "daemon/source/source.h"

struct principal {
    struct list link;
    struct catalog *catalog;
    unsigned references;
    struct identity identity;
    uint64_t view;              /* identifies its mounts; 0 if the daemon cannot see them */
    struct mount_table *mounts; /* as its newest client saw them, or NULL */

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

/* Copies the identity. Returns a new reference. */
struct principal *principal_get(struct catalog *catalog, const struct identity *identity,
                                uint64_t view);

/* The same, for a live process. Takes `mounts`, which is NULL if they cannot be seen. */
struct principal *principal_of_process(struct catalog *catalog, const struct identity *identity,
                                       struct mount_table *mounts);

struct principal *principal_ref(struct principal *principal);
void principal_unref(struct principal *principal);

int principal_begin_session(struct principal *principal, struct error *error);
void principal_end_session(struct principal *principal);

/* Whether its names are kept up to date, or need not be because `revalidate` is off. */
bool principal_is_swept(const struct principal *principal);

/* Whether it may see and change what `owner` made: true for that user, and for root. */
bool principal_may_manage(const struct principal *principal, uid_t owner);

/*
 * Makes the entry fail with -EXDEV if its path, as asked or as resolved, leads to one file for the
 * daemon and to another for the principal.
 */
void principal_check_mounts(const struct principal *principal, const char *asked,
                            struct source_entry *entry);

/* The key of a path in the catalog's maps of names and folders. */
static inline uint64_t principal_hash_path(const struct principal *principal, const char *path,
                                           size_t length)
{
    return map_hash(path, length, (uintptr_t)principal);
}
