/*
 * Reads files that are not mapped. Callers add byte ranges, and fetch_run() asks the daemon for
 * them and stores them one after another in one buffer. It makes as few requests as the protocol's
 * limits allow, and smaller ones if the daemon is short of memory.
 */
#pragma once

#include "client/read/view.h"

struct fetch_range {
    struct file *file;
    uint64_t offset;
    uint64_t length;
};

/* Starts as {0}. */
struct fetch {
    struct fetch_range *ranges;
    size_t count;
    size_t capacity;
    uint64_t size; /* of the buffer */
};

int fetch_add(struct fetch *fetch, struct file *file, uint64_t offset, uint64_t length,
              struct call *call);

/*
 * Adds the ranges that hold a view's elements, and skips large gaps between them. Changes the
 * view's offset and strides so that they describe the data in the buffer.
 */
int fetch_add_view(struct fetch *fetch, struct file *file, struct view *view, struct call *call);

/*
 * Sets `stale` in each file that could not be read. Returns -ESTALE if the first of those files has
 * changed.
 */
int fetch_run(const struct fetch *fetch, char *buffer, struct call *call);

void fetch_clear(struct fetch *fetch);

/* Copies one range of any file, mapped or not. */
int fetch_bytes(struct file *file, uint64_t offset, uint64_t length, char *to, struct call *call);
