/*
 * A name is a path as one principal spells it, and the file that the source said it leads to.
 *
 * A name is trusted while it is checked against the source at regular intervals
 * (freshness/sweep.h). A request for a trusted name is answered without asking the source.
 */
#pragma once

#include "daemon/cache/catalog/file_access.h"
#include "daemon/cache/catalog/folder.h"

struct name {
    struct map_link by_path;
    struct folder *folder;
    struct list in_folder;
    struct file *file;
    struct list in_file;
    double checked_at;             /* when the source was last asked, not when it answered */
    uint32_t trusted_in;           /* the principal's generation, or 0 */
    uint32_t results_published_in; /* likewise: see publish.c */
    char *target;                  /* the daemon's path, with links resolved, if that differs */
    char path[];
};

struct name *name_find(const struct principal *principal, const char *path);

/* Untrusted until it is confirmed. */
struct name *name_new(struct principal *principal, const char *path, struct file *file);

/* Does not drop the file, even if this was its last name. */
void name_free(struct name *name);

/*
 * Updates the catalog from the source's answer about `path`. The source was asked at `asked_at`,
 * and checked access. Returns the name if it leads to a readable file, and otherwise NULL. A file
 * that is new joins `dataset`, if that is not NULL.
 */
struct name *name_learn(struct principal *principal, const char *path, struct source_entry *entry,
                        double asked_at, struct dataset *dataset);

/* The same, but it does not bring back a name that was evicted while the source was asked. */
void name_relearn(struct principal *principal, const char *path, struct source_entry *entry,
                  double asked_at);

/*
 * Confirms the name if a listing shows the same version of its file. A listing does not check
 * access, and need not: a chmod or chown changes the ctime, which is part of the version.
 */
void name_confirm_listed(struct principal *principal, const char *directory,
                         const struct source_entry *entry, double asked_at);

/*
 * The same, for an answer that started from a stored directory. That does not prove that the
 * principal can still reach the directory, so an untrusted name stays untrusted. Returns false if
 * the name must be looked up.
 */
bool name_confirm_unchanged(struct name *name, const struct source_entry *entry, double asked_at);

/* Trusts a name that could not be checked, because its source is down. */
void name_trust_unchecked(struct name *name);
void name_distrust(struct name *name);

static inline bool name_is_trusted(const struct name *name)
{
    const struct principal *principal = name->folder->principal;

    return name->trusted_in == principal->generation && principal_is_swept(principal);
}

static inline const char *name_target(const struct name *name)
{
    return name->target ? name->target : name->path;
}

struct file_access name_access(const struct name *name);

/* Returns a malloc()ed path. */
char *name_join(const char *directory, const char *leaf);

/* Whether any name of a file, or of a result's source, leads under the principal's mounts. */
bool file_is_mounted_by(const struct file *file, const struct principal *principal);
