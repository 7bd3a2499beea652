/* A process's mounts, as proc_pid_mountinfo(5) lists them. No mount is ever touched. */
#pragma once

#include "daemon/base/map.h"
#include "daemon/common/source_spec.h"
#include "daemon/source/source.h"

enum mount_class {
    MOUNT_REMOTE, /* anything not known to be one of the others */
    MOUNT_LOCAL,
    MOUNT_NFS,
    MOUNT_AUTOMATIC, /* looking inside may mount something */
    MOUNT_PSEUDO,    /* such as /proc: sizes are false, and links depend on the reader */
};

struct mount {
    struct map_link link; /* by parent and point */
    uint64_t id;
    uint64_t parent;    /* 0 if it is not in the table */
    const char *device; /* "major:minor" */
    const char *root;   /* the directory of the file system that is mounted */
    const char *point;
    const char *origin; /* for NFS, "host:/path" */
    const char *options;
    enum mount_class class;
    bool is_fuse;
    bool is_default_source; /* it is served when no --source is given */
};

struct mount_table {
    char *text;
    struct mount *mounts;
    size_t count;
    struct map children;
};

/* Takes ownership of `text`. Skips any line that it cannot parse. */
struct mount_table *mount_table_parse(char *text);

/* The mount that holds the first `length` bytes of `path`. In a chroot there may be none. */
const struct mount *mount_table_find(const struct mount_table *table, const char *path,
                                     size_t length);

/* True if `path` is the same place in the same file system in both. */
bool mount_tables_show_same_file(const struct mount_table *a, const struct mount_table *b,
                                 const char *path);

/* Finds the export that an NFS mount shows. If libnfs cannot be used for it, the error says why. */
int mount_export(const struct mount *mount, struct nfs_export *export, struct error *error);
