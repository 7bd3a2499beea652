/*
 * Positional reads and writes for worker threads. Each thread has its own io_uring, and submits all
 * the ranges of a batch at once. Where io_uring is blocked, as it is in Docker by default, the
 * ranges go one by one through pread() or pwrite(). Only different threads then work in parallel.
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

/* Each blocks until every range is complete. It fails with -ENODATA if the file ends first. */
int ring_read(int fd, struct ring_batch *batch);
int ring_write(int fd, struct ring_batch *batch);

/* Whether the calling thread has a ring. */
bool ring_is_available(void);
