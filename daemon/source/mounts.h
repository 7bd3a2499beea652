/* A process's mounts, as proc_pid_mountinfo(5) lists them. No mount is ever touched. */
#pragma once

#include <stdio.h>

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
void mount_table_free(struct mount_table *table);

/* These three return NULL, with errno set, if that process's mounts cannot be seen from here. */
FILE *mountinfo_open(pid_t pid);
char *mountinfo_read(FILE *file); /* from its start, into a new string */
struct mount_table *mount_table_read(pid_t pid);

/* An id that is equal for processes with the same mount namespace and root. It is never 0. */
uint64_t mount_table_id(const struct mount_table *table);

/* This id also covers what is mounted as the root. It is 0 if there is no root. */
uint64_t mount_table_strict_id(const struct mount_table *table);

/* Covers what is mounted and where, and is the same when that is mounted again. */
uint64_t mount_hash(const struct mount *mount, uint64_t seed);

/* The path of `path` inside its file system, in a new string. For NFS, that on the server. */
char *mount_inner_path(const struct mount *mount, const char *path);

/* The mount that holds the first `length` bytes of `path`. In a chroot there may be none. */
const struct mount *mount_table_find(const struct mount_table *table, const char *path,
                                     size_t length);

/* True if `path`, up to any "..", is the same place in the same file system in both. */
bool mount_tables_show_same_file(const struct mount_table *a, const struct mount_table *b,
                                 const char *path);

/* Finds the export that an NFS mount shows. If libnfs cannot be used for it, the error says why. */
int mount_export(const struct mount *mount, struct nfs_export *export, struct error *error);
