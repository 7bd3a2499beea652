/*
 * A segment store creates the memory of segments. It also keeps the segments, and one blob of saved
 * state, while no daemon is running. Without systemd or --arena-dir it keeps nothing, and the next
 * daemon starts empty.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "daemon/arena/shm.h"

/* What the previous daemon left in the store. The receiver owns the fds and the arrays. */
struct stored_fds {
    int state_fd; /* or -1 */
    struct stored_segment {
        uint32_t id;
        int fd;
    } *segments;
    size_t segment_count;
    struct stored_segment *bytes; /* the second files of standalone segments */
    size_t bytes_count;
};

struct segment_store {
    /* Called on a worker. The fd in `shm` is safe to give to clients. */
    int (*create)(struct segment_store *store, const char *name, uint64_t size, struct shm *shm,
                  struct error *error);
    void (*remove)(struct segment_store *store, const char *name);

    /* Atomic: a crash leaves the old state or the new one. NULL if this store keeps nothing. */
    int (*save)(struct segment_store *store, const char *state, size_t size, struct error *error);

    /* How many more bytes of segments the store can hold. */
    uint64_t (*free_space)(struct segment_store *store);
    void (*free)(struct segment_store *store);
};

/* Sealed memfds, in systemd's fd store if there is one. */
struct segment_store *segment_store_open_memfd(struct stored_fds *stored);

struct store_directory {
    const char *path;
    const char *readonly_path; /* a read-only mount of the same directory, or NULL */
};

/* Files on a tmpfs. If this sets `*store`, the caller must free it, even after a failure. */
int segment_store_open_directory(struct store_directory paths, struct segment_store **store,
                                 struct stored_fds *stored, struct error *error);

/* The name of a segment, which is the same in both kinds of store. */
struct segment_store_name {
    char text[32];
};

struct segment_store_name segment_store_name(uint32_t id);

/* Whether `name` is that of a segment, or of a standalone segment's bytes. */
bool segment_store_knows_name(const char *name);

/* Takes the fd of a file that has such a name. */
void stored_fds_add(struct stored_fds *stored, const char *name, int fd);
