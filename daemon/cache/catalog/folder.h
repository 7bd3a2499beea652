/*
 * A folder is one principal's names in one directory. They are revalidated together. While that is
 * going on, the folder is linked to the folder above it, which exists even if it has no names.
 */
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

    struct folder *parent; /* a reference, or NULL */
    struct list in_parent;
    struct list subfolders; /* the least recently seen first */
    size_t subfolder_count;

    /* For freshness/folder_tree.c. */
    struct source_directory directory; /* its path is NULL if it is not known */
    double located_at;                 /* when the path to it was last resolved from the top */
    double seen_at;                    /* when its name was last checked in its parent */

    /* For freshness/folder_check.c. */
    double checked_at;
    int64_t searchable_ctime_ns; /* the directory's ctime when a lookup in it last worked */
    bool prefers_lookups;        /* a listing is refused, or costs more */

    /* For freshness/sweep.c. */
    bool has_periodic_check; /* in flight */
    bool awaits_parent;      /* its check starts when its parent's has found its directory */
    unsigned checks;         /* the others in flight */
    struct list in_sweep;
    double due_at;

    char path[];
};

struct folder *folder_find(const struct principal *principal, const char *path);

/* The folder that `path` is in. It is made if need be. Returns a new reference. */
struct folder *folder_of_path(struct principal *principal, const char *path);

struct folder *folder_ref(struct folder *folder);
void folder_unref(struct folder *folder);

/* Does nothing for "/". */
void folder_link_to_parent(struct folder *folder);

/* Also forgets its directory. That may free the parent. */
void folder_unlink(struct folder *folder);
void folder_forget_directory(struct folder *folder);

/* Records the number of entries in a directory, if the principal has a folder for it. */
void folder_note_listing(const struct principal *principal, const char *path, size_t count);

/* Whether it has as many names as the directory had entries at its last listing. */
static inline bool folder_is_complete(const struct folder *folder)
{
    return folder && folder->name_count && folder->name_count == folder->listed_count;
}
