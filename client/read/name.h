/*
 * A path with its hash, for looking it up many times. It holds no reference to a segment.
 *
 * For a file that is not mapped, it saves the last description, so that the next read needs no
 * request to open the file. This is safe because a read request states the version that it expects,
 * and the daemon refuses it if the file has changed.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "proto/error.h"
#include "proto/path.h"
#include "proto/table.h"
#include "proto/version.h"

/* A private copy of a file's table. */
struct description {
    _Atomic size_t references;
    double made_at;
    struct file_version version;
    struct table *table;
    char *bytes; /* the whole file, for a result that was not cached; else NULL */
};

struct description *description_new(const struct file_version *version, const void *table,
                                    size_t size);
int description_copy_bytes(struct description *description, const void *bytes);
void description_release(struct description *description);

/*
 * A table that contains array data is not saved. Such an array is read without a request to the
 * daemon, so nothing would detect that the file has changed.
 */
bool description_can_be_saved(const struct description *description);

struct name {
    char *path; /* absolute, in normal form */
    char *key;  /* for the index and for requests: `path` itself, or the name of a result of it */
    struct path_hash hash;
    _Atomic(struct description *) saved;
};

/*
 * Writes the absolute, normal form of `path` to `resolved`, which has PATH_MAX bytes. Returns its
 * length.
 */
int name_resolve(const char *path, char *resolved, struct error *error);

int name_init(struct name *name, const char *path, struct error *error);

/* Changes a file's name to that of its result (proto/result_name.h). */
int name_add_tag(struct name *name, const char *tag, struct error *error);

static inline bool name_is_result(const struct name *name)
{
    return name->key != name->path;
}

void name_clear(struct name *name);

/* Replaces the saved description. If `description` is NULL or unsafe to reuse, none is saved. */
void name_save_description(struct name *name, struct description *description);

/* Returns a reference, or NULL. */
struct description *name_saved_description(struct name *name);
