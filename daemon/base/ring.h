/*
 * Positional reads and writes for worker threads. A batch is in flight all at once, on an io_uring
 * of the calling thread's own. Where io_uring is blocked, as it is in Docker by default, the batch
 * goes through pread() or pwrite() in turn, and only the pool's threads run side by side.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { RING_DEPTH = 16 };

/* Empty when zeroed. */
struct ring_batch {
    struct ring_range {
        char *memory;
        uint64_t offset;
        size_t length;
    } ranges[RING_DEPTH];
    size_t count;
};

/* An empty range is left out. */
void ring_add(struct ring_batch *batch, void *memory, uint64_t offset, size_t length);

/* Each blocks until every range is whole, or fails: with -ENODATA if the file ends first. */
int ring_read(int fd, struct ring_batch *batch);
int ring_write(int fd, struct ring_batch *batch);

/* Whether the calling thread has a ring. */
bool ring_is_available(void);
