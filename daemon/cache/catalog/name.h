/*
 * A name is a path as one principal spells it, and the file that the source said it leads to. Its
 * folder is the directory that the sweep checks it with.
 *
 * A name is trusted while the sweep keeps it up to date, and only then answers a request without a
 * word to the source. It is published, in the principal's index, while it is trusted and its file
 * is resident on a segment that the principal may map.
 */
#pragma once

#include "daemon/cache/catalog/file.h"

struct folder {
    struct map_link by_path;
    struct principal *principal;
    struct list in_principal;
    unsigned references;
    struct list names; /* the longest unchecked first */
    size_t name_count;
    size_t listed_count; /* the entries in its last listing */

    /* sweep.c */
    struct list in_sweep;
    double checked_at;
    double due_at;
    unsigned checks; /* in flight */

    char path[];
};

struct name {
    struct map_link by_path;
    struct folder *folder;
    struct list in_folder;
    struct file *file;
    struct list in_file;
    double checked_at;   /* when the source was asked, which is before it answered */
    uint32_t trusted_in; /* the principal's generation, or 0 */
    char *target;        /* the path with links resolved, if that differs */
    char path[];
};

struct name *name_find(const struct principal *principal, const char *path);

/* Untrusted until it is confirmed. */
struct name *name_new(struct principal *principal, const char *path, struct file *file);

/* Leaves the file alone, even if that was its last name. */
void name_free(struct name *name);

/*
 * Takes in the source's answer, asked for at `asked_at` with access checked, about `path`. Returns
 * the name if it leads to a readable file. A file that is new joins `dataset`, if that is not NULL.
 */
struct name *name_learn(struct principal *principal, const char *path, struct source_entry *entry,
                        double asked_at, struct dataset *dataset);

/* Confirms the name if a listing shows it unchanged. Access needs no check then: ctime covers it.
 */
void name_confirm_listed(struct principal *principal, const char *directory,
                         const struct source_entry *entry, double asked_at);

/* Trusts a name that could not be checked, because its source is down. */
void name_trust_unchecked(struct name *name);
void name_distrust(struct name *name);
bool name_is_trusted(const struct name *name);

static inline const char *name_target(const struct name *name)
{
    return name->target ? name->target : name->path;
}

struct file_access name_access(const struct name *name);

/* Brings the index in line with one name, or with each name of a file. */
void name_publish(const struct name *name);
void names_publish(const struct file *file);

/* Returns a malloc()ed path. */
char *name_join(const char *directory, const char *leaf);

struct folder *folder_find(const struct principal *principal, const char *path);

/* Whether its names are the whole directory, as far as the last listing can say. */
static inline bool folder_is_complete(const struct folder *folder)
{
    return folder && folder->name_count == folder->listed_count;
}

void folder_note_listing(const struct principal *principal, const char *path, size_t count);

struct folder *folder_ref(struct folder *folder);
void folder_unref(struct folder *folder);
