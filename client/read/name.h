/*
 * A path, ready to be looked up many times. It holds no segment. For a file that is not mapped it
 * remembers the last description, which spares the next read a round trip: the read itself names
 * the version that it expects, and is refused if there is another.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>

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
};

struct description *description_new(const struct file_version *version, const void *table,
                                    size_t size);
void description_release(struct description *description);

struct name {
    char *path; /* absolute, in normal form */
    struct path_hash hash;
    _Atomic(struct description *) saved;
};

/* Writes a path as the daemon wants it to PATH_MAX bytes, and returns its length. */
int name_resolve(const char *path, char *resolved, struct error *error);

int name_init(struct name *name, const char *path, struct error *error);
void name_clear(struct name *name);

/* Replaces what is remembered: by nothing if `description` is NULL or not fit to keep. */
void name_save_description(struct name *name, struct description *description);

/* Returns a reference, or NULL. */
struct description *name_saved_description(struct name *name);
