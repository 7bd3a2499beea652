/*
 * Copies several runs at once. The speed of one core is limited by how many reads it has in flight.
 * The hardware prefetches only a short distance ahead, and starts again at each window and each
 * page. So a few lanes, each with its own run, take turns to copy a chunk and prefetch their next.
 */
#pragma once

#include "client/kernels/strips.h"

enum { LANES_COUNT = 8 };

struct lane {
    struct strips strips; /* contiguous ones; `rows` counts those that are left */
    char *to;
    const char *from;
    int64_t rows_per_chunk; /* 0 if a row takes several chunks */
    int64_t done;           /* elements of such a row */
};

/* Initialise it with only `kernel` and `stream` set. */
struct lanes {
    const struct kernel *kernel;
    bool stream;
    unsigned turn;
    struct lane lanes[LANES_COUNT];
};

/* The run is copied now or later, so its output must not overlap that of another. */
void lanes_add(struct lanes *lanes, const struct copy_run *run);

/* Copies what is left, and makes the stores visible to other threads. */
void lanes_finish(struct lanes *lanes);
