/*
 * Everything that this process has mapped from one daemon: the index, the live set, and the
 * segments that are not retired. A hot read is a lookup in this table under a read lock. The write
 * lock is taken only to add or remove a mapping. Callers hold the session's lock for everything
 * except lookups and waiting.
 */
#pragma once

#include <stdbool.h>

#include "client/memory/mapping.h"
#include "proto/path.h"

/* Where a record is. A segment id is valid only for one instance (one run) of the daemon. */
struct place {
    uint64_t instance;
    uint64_t location;       /* 0 if unknown */
    struct mapping *mapping; /* a reference, or NULL if the segment is not mapped */
    bool is_borrowed;        /* the reference belongs to an earlier place of the same lookup */
};

/*
 * Maps the index and the live set from the daemon's welcome. If the instance is new, all segments
 * of the old one are released. Returns -1 with errno set on failure.
 */
int mapping_table_install(uint64_t instance, int index_fd, int live_set_fd);

/* Records that the session has ended. Reads can still use the index until a new one arrives. */
void mapping_table_mark_outdated(void);

bool mapping_table_is_current(void);

/*
 * False if the daemon has died or has replaced the index. Unlike mapping_table_is_current(), it
 * does not require this process to have its own session, so it can be true in a forked child.
 */
bool mapping_table_index_is_live(void);

/* Looks up paths. An index that is no longer current is used only if `even_if_old` is set. */
void mapping_table_find(const struct path_hash *hashes, struct place *places, size_t count,
                        bool even_if_old);

/* Fills place->mapping if the segment is mapped. */
void mapping_table_hold(struct place *place);

/* Maps a segment, unless it is mapped or retired. Returns -1 with errno set. */
int mapping_table_add(uint64_t instance, const struct segment_parts *segment);

bool mapping_table_is_empty(void);

/*
 * Releases the segments that the daemon has retired. Returns the count of retirements, for
 * mapping_table_wait().
 */
uint32_t mapping_table_release_retired(void);

/* Holds a mapping that wants prefaulting until the second call, or returns NULL. */
struct mapping *mapping_table_begin_prefault(void);
void mapping_table_end_prefault(void);

/*
 * Sleeps until the daemon retires another segment, a mapping wants prefaulting, or the time is
 * over. It needs no lock.
 */
void mapping_table_wait(uint32_t retirements, int milliseconds);

/* Call this in the child after fork(). */
void mapping_table_after_fork(void);
