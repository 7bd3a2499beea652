/*
 * The arena is the set of segments, and the count of the RAM that they use.
 *
 * The daemon cannot free a segment by itself. It retires the segment: it closes it and tells the
 * clients, and the kernel frees it when the last client has unmapped it. Until then the segment is
 * "held", and still counts as used. An inotify watch on its inode reports when it is freed, even if
 * those clients have crashed.
 */
#pragma once

#include "daemon/arena/segment_store.h"
#include "daemon/base/inbox.h"
#include "daemon/base/map.h"
#include "daemon/common/huge_pages.h"

/* Used only by the loop thread. */
struct arena {
    uint64_t used; /* includes `held` */
    uint64_t held;
    struct shm live_set;
    struct segment_store *store;
    struct pool *pages;         /* workers that allocate and free pages */
    const char *directory;      /* of the store, or NULL */
    enum huge_pages huge_pages; /* as last probed */
    double probed_at;

    void (*changed)(struct arena *arena); /* called when `used` falls or `spare` is ready */
    bool shutting_down; /* if set, retiring does not tell the clients or the store */

    uint32_t last_id;
    struct spare_segment *spare; /* or NULL */
    size_t segment_count;        /* that the daemon still has open */
    size_t standalone_count;     /* of those, the standalone ones (standalone.h) */
    size_t standalone_limit;
    size_t mapping_limit;      /* for both counts together */
    size_t standalone_stored;  /* those that are in the store */
    struct list held_segments; /* retired but not yet freed, oldest first */
    struct map held_by_watch;
    struct event *watcher;
    double freed_at;
    uint64_t just_freed;
};

/* `directory.path` may be NULL. arena_close() also accepts a zeroed or partly opened arena. */
int arena_open(struct arena *arena, struct event_base *loop, struct inbox *inbox,
               unsigned page_threads, struct store_directory directory, struct stored_fds *stored,
               struct error *error);
void arena_close(struct arena *arena);

/* Whether the process's limit on mappings leaves room for a segment of either kind. */
static inline bool arena_can_map_more(const struct arena *arena)
{
    return arena->segment_count + arena->standalone_count + 2 <= arena->mapping_limit;
}

/* The held bytes that were retired a moment ago, and that clients are about to unmap. */
uint64_t arena_releasing(const struct arena *arena);

/* Whether the segment with this id is retired and not yet freed. */
bool arena_is_held(const struct arena *arena, uint32_t id);

/* Bytes that no longer count as used, but that the kernel may not have finished freeing. */
uint64_t arena_just_freed(const struct arena *arena);

/* For segment.c. These add a segment to the live set (proto/index.h), and remove it. */
void arena_mark_live(struct arena *arena, uint32_t id);
void arena_retire(struct arena *arena, uint32_t id, int fd, uint64_t bytes);

/* Counts `bytes` as held until the last process has closed and unmapped the file of `fd`. */
void arena_hold(struct arena *arena, uint32_t id, int fd, uint64_t bytes);
