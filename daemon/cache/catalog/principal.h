/* A principal is a uid and its groups, seeing one set of mounts. Access is decided for each. */
#pragma once

#include "daemon/arena/index.h"
#include "daemon/cache/cache.h"
#include "daemon/source/source.h"

struct principal {
    struct list link;
    struct cache *cache;
    unsigned references;
    struct identity identity;
    uint64_t view;              /* which mounts; 0 if they cannot be seen from here */
    struct mount_table *mounts; /* as its newest client saw them, or NULL */

    struct list folders;
    unsigned sessions;
    struct index index; /* open while there are sessions */
    /*
     * Nothing is swept for a principal that has no session, so whatever was checked for it counts
     * only within one generation. A new one starts when the first session comes or the last goes.
     */
    uint32_t generation;
};

/* Copies the identity. Returns a new reference. */
struct principal *principal_get(struct cache *cache, const struct identity *identity,
                                uint64_t view);

/* The same, for a live process. Takes `mounts`, which is NULL if they cannot be seen. */
struct principal *principal_of_process(struct cache *cache, const struct identity *identity,
                                       struct mount_table *mounts);

struct principal *principal_ref(struct principal *principal);
void principal_unref(struct principal *principal);

int principal_begin_session(struct principal *principal, struct error *error);
void principal_end_session(struct principal *principal);

/* Whether a check made now would be kept up to date, or needs no keeping. */
bool principal_is_swept(const struct principal *principal);

/* Root, or the user with that uid. */
bool principal_may_manage(const struct principal *principal, uid_t owner);

/* Refuses an entry if its path, as asked or as resolved, means another file to the principal. */
void principal_check_mounts(const struct principal *principal, const char *asked,
                            struct source_entry *entry);
