/*
 * Reading through: byte ranges of described files, collected and then copied end to end into one
 * buffer, in as few requests as the protocol's limits allow.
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

/* Adds a view's elements, leaving out wide gaps, and rewrites the view to lie in the buffer. */
int fetch_add_view(struct fetch *fetch, struct file *file, struct view *view, struct call *call);

/* Marks each file that cannot be read as `stale`. Returns -ESTALE if the first has changed. */
int fetch_run(const struct fetch *fetch, char *buffer, struct call *call);

void fetch_clear(struct fetch *fetch);

/* Copies one range of any file, mapped or not. */
int fetch_bytes(struct file *file, uint64_t offset, uint64_t length, char *to, struct call *call);
