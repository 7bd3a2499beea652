/*
 * The arena is the set of segments, and the count of the RAM that they occupy.
 *
 * Freeing is retiring: the daemon lets a segment go, and the kernel frees it when the last client
 * has unmapped it. Until then it is held, and still counts as used. An inotify watch on the
 * segment's inode tells us the moment, whatever became of those clients.
 */
#pragma once

#include "daemon/arena/segment_store.h"
#include "daemon/base/inbox.h"

/* For the loop thread. */
struct arena {
    uint64_t used; /* includes `held` */
    uint64_t held;
    struct shm live_set;
    struct segment_store *store;
    struct pool *pages; /* workers for whatever faults pages in or frees them */

    void (*changed)(struct arena *arena); /* `used` has fallen, or the spare segment is ready */
    bool shutting_down; /* the daemon is ending: retiring takes nothing from clients or the segment
                           store */

    uint32_t last_id;
    struct spare_segment *spare; /* or NULL */
    size_t segment_count;        /* that the daemon still has open */
    struct list held_segments;   /* of retired segments, oldest first */
    struct event *watcher;
    double freed_at;
    uint64_t just_freed;
};

/* `directory` may be NULL. arena_close() takes a zeroed or half-opened arena too. */
int arena_open(struct arena *arena, struct event_base *loop, struct inbox *inbox,
               const char *directory, struct stored_fds *stored, struct error *error);
void arena_close(struct arena *arena);

/* The held bytes that were retired a moment ago, and that clients are about to unmap. */
uint64_t arena_releasing(const struct arena *arena);

/* Bytes that no longer count as used, but that the kernel may not have finished freeing. */
uint64_t arena_just_freed(const struct arena *arena);

/* For segment.c: a segment starts and stops being kept. */
void arena_mark_live(struct arena *arena, uint32_t id);
void arena_retire(struct arena *arena, uint32_t id, int fd, uint64_t bytes);
