/*
 * All that this process has mapped of one daemon: the index, the roster, and the segments that the
 * daemon still keeps. A hot read is a look-up here, under a read lock that is taken for writing
 * only to add or drop a mapping. The session serialises every other use.
 */
#pragma once

#include <stdbool.h>

#include "client/memory/mapping.h"
#include "proto/path.h"

/* Where a record is. Segment ids mean something only to one run of the daemon. */
struct place {
    uint64_t instance;
    uint64_t location;       /* 0 if unknown */
    struct mapping *mapping; /* held, or NULL if the segment is not mapped */
};

/* Takes the pages of a welcome. A new instance retires every segment. Returns -1 with errno set. */
int mapping_table_install(uint64_t instance, int index_fd, int roster_fd);

/* The index is still good for reading while the daemon is away, but it is no longer current. */
void mapping_table_mark_outdated(void);

bool mapping_table_is_current(void);

/* False if the daemon has died, or has dropped the index. Unlike mapping_table_is_current(), for
 * anyone. */
bool mapping_table_index_is_live(void);

/* Looks a path up, in an index that is no longer current only if `even_if_old`. */
struct place mapping_table_find(struct path_hash hash, bool even_if_old);

/* Fills place->mapping if the segment is mapped. */
void mapping_table_hold(struct place *place);

/* Maps a segment, unless it is mapped or retired. Returns -1 with errno set. */
int mapping_table_add(uint64_t instance, const struct wire_segment *segment, int fd);

bool mapping_table_is_empty(void);

/* Lets go of the segments that the daemon has retired. Returns the word for mapping_table_wait().
 */
uint32_t mapping_table_release_retired(void);

/* Sleeps until there may be more to sweep. Needs no serialising. */
void mapping_table_wait(uint32_t swept, int milliseconds);

/* In the child. */
void mapping_table_after_fork(void);
