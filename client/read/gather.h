/*
 * The gather's outer half: turns windows of open files into runs for client/kernels/copy.h. A
 * window is cut into pieces, each of them real rows or padding, and each piece makes one run per
 * column. Rows that are not mapped are fetched together first.
 */
#pragma once

#include "client/read/view.h"

/* One array of each file, and its place in the output. */
struct gather_column {
    const char *key;
    const char *dtype; /* of the output */
    bool converts;     /* from another of the kernels' types, if a file has one */
    uint32_t item_size;
    uint32_t ndim; /* of one row */
    int64_t shape[TABLE_MAX_DIMENSIONS];
    char *to;
    int64_t row_stride;
    const void *pad; /* one element */
};

struct gather_window {
    struct file *file; /* NULL for a clip with no rows */
    int64_t first;     /* the rows of the array that are the clip */
    int64_t rows;      /* -1 for all of them */
    int64_t start;
};

struct gather {
    const struct gather_column *columns;
    size_t column_count;
    int64_t length;
    int axis;
    enum fc_pad pad;
    bool *mask; /* may be NULL */
    unsigned threads;

    size_t hits;
    struct file *culprit; /* after a failure that one file's table is to blame for */
};

int gather_run(struct gather *gather, const struct gather_window *windows, size_t count,
               struct call *call);

/* Finds an array, with its time axis first. */
int gather_view(const struct file *file, const char *key, int axis, struct view *view,
                struct call *call);

/* The size of an element that the gather can convert to, or 0. */
uint32_t gather_converts_to(const char *dtype);
