/*
 * The second file of a standalone segment (proto/segment.h), which holds one file's bytes.
 *
 * A standalone segment costs the daemon two fds and two mappings, so their number is limited. A
 * smaller number of them go in the store. The others are lost when the daemon restarts.
 */
#pragma once

#include <pthread.h>

#include "daemon/arena/arena.h"
#include "proto/label.h"

enum { STANDALONE_MAX_STORED = 4096 };

struct standalone {
    struct arena *arena;
    struct label label;
    bool is_stored;
    enum huge_pages huge_pages;
    bool may_be_open; /* in a client */

    pthread_mutex_t lock; /* several workers may call standalone_create() together */
    struct shm shm;       /* empty until then */
};

/* How many standalone segments the process's limits on fds and mappings leave room for. */
size_t standalone_find_limit(size_t mappings);

static inline bool standalone_is_available(const struct arena *arena)
{
    return arena->standalone_count < arena->standalone_limit && arena_can_map_more(arena);
}

/* Adds the file's size to `arena->used`. It has no memory until standalone_create(). */
struct standalone *standalone_new(struct arena *arena, const struct label *label);

/* Call it on a worker. Creates and maps the file, unless that is done. Returns 0 or -ENOSPC. */
int standalone_create(struct standalone *standalone);

/* Takes the fd of a file that an earlier daemon left. Returns NULL if it is damaged. */
struct standalone *standalone_adopt(struct arena *arena, int fd);

/* Opens a read-only descriptor for a client. Returns -1 with errno set on failure. */
int standalone_open(struct standalone *standalone);

/* Whether any process still has such a descriptor, or a mapping that it made from one. */
bool standalone_is_open(struct standalone *standalone);

/* Takes it out of the store, and counts it as held for as long as any process has it open. */
void standalone_retire(struct standalone *standalone);

/* Takes NULL too. Clear `shm` first, on a worker: freeing the pages is slow. */
void standalone_free(struct standalone *standalone);

uint64_t standalone_charge(const struct standalone *standalone);
