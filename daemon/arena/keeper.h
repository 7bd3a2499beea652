/*
 * A keeper makes segments, and holds them and one blob of state while no daemon runs. Without
 * systemd or a directory it holds nothing, and the next daemon starts empty.
 */
#pragma once

#include <stddef.h>

#include "daemon/arena/shm.h"

/* What the last daemon left. Whoever receives it owns the fds and the memory. */
struct legacy {
    int state_fd; /* or -1 */
    struct legacy_segment {
        uint32_t id;
        int fd;
    } *segments;
    size_t segment_count;
};

struct keeper {
    /* Called on a worker. The fd in `shm` is fit for clients. */
    int (*create)(struct keeper *keeper, uint32_t id, uint64_t size, struct shm *shm,
                  struct error *error);
    void (*forget)(struct keeper *keeper, uint32_t id);

    /* A crash leaves the old state or the new. NULL if nothing would be kept. */
    int (*save)(struct keeper *keeper, const char *state, size_t size, struct error *error);

    /* How many more bytes the segments could take. */
    uint64_t (*room)(struct keeper *keeper);
    void (*free)(struct keeper *keeper);
};

/* Sealed memfds, in systemd's fd store if there is one. */
struct keeper *keeper_open_memfd(struct legacy *legacy);

/* Files on a tmpfs. If it sets `keeper`, that is to be freed, even after a failure. */
int keeper_open_directory(const char *path, struct keeper **keeper, struct legacy *legacy,
                          struct error *error);

/* Each keeper calls a segment by this name. */
struct keeper_name {
    char text[32];
};

struct keeper_name keeper_name(uint32_t id);

/* The id in a segment's name, or 0 for any other name. */
uint32_t keeper_parse_name(const char *name);

void legacy_add(struct legacy *legacy, uint32_t id, int fd);
