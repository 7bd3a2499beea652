/* A folder is one principal's names in one directory. They are revalidated together. */
#pragma once

#include "daemon/cache/catalog/principal.h"

struct folder {
    struct map_link by_path;
    struct principal *principal;
    struct list in_principal;
    unsigned references;
    struct list names; /* the least recently checked first */
    size_t name_count;
    size_t listed_count; /* the entries in the directory's last listing */

    /* For freshness/sweep.c. */
    struct list in_sweep;
    double checked_at;
    double due_at;
    unsigned checks; /* in flight */

    char path[];
};

struct folder *folder_find(const struct principal *principal, const char *path);

/* The folder that `path` is in. It is made if need be. Returns a new reference. */
struct folder *folder_of_path(struct principal *principal, const char *path);

struct folder *folder_ref(struct folder *folder);
void folder_unref(struct folder *folder);

/* Records the number of entries in a directory, if the principal has a folder for it. */
void folder_note_listing(const struct principal *principal, const char *path, size_t count);

/* Whether it has as many names as the directory had entries at its last listing. */
static inline bool folder_is_complete(const struct folder *folder)
{
    return folder && folder->name_count == folder->listed_count;
}
