/*
 * The first half of a gather: it turns windows of open files into copy runs (kernels/copy.h). A
 * window is cut into pieces, each of them real rows or padding, and each piece is copied once for
 * each column. Rows of files that are not mapped are fetched first, in one request.
 */
#pragma once

#include "client/read/view.h"

/* Where a clip's arrays are in its file. */
struct array_spec {
    const char *const *keys;      /* one for each column */
    const struct raw_layout *raw; /* for a file with no header, which has no keys; else NULL */
    int axis;                     /* the time axis */
};

/* One array of each clip, and its place in the output. */
struct gather_column {
    const char *dtype; /* of the output */
    bool converts;     /* from another of the kernels' types, if a file has one */
    uint32_t item_size;
    uint32_t ndim; /* of one row */
    int64_t shape[TABLE_MAX_DIMENSIONS];
    char *to;
    int64_t row_stride;  /* the size of a window in the output, divided by its length */
    uint32_t time_axis;  /* how many dimensions of a row come before time in the output */
    int64_t time_stride; /* equal to row_stride if time comes first */
    const void *pad;     /* one element */
};

struct gather_window {
    struct file *file; /* NULL for a clip with no rows */
    const struct array_spec *array;
    int64_t first; /* the rows of the array that are the clip */
    int64_t rows;  /* -1 for all of them */
    int64_t start;
};

struct gather {
    const struct gather_column *columns;
    size_t column_count;
    int64_t length;
    enum fc_pad pad;
    bool *mask; /* may be NULL */
    unsigned threads;

    size_t hits;
    struct file *culprit; /* set if the failure was caused by one file's contents */
};

int gather_run(struct gather *gather, const struct gather_window *windows, size_t count,
               struct call *call);

/* Finds the array of one column, with its time axis first. */
int gather_view(const struct file *file, const struct array_spec *array, size_t column,
                struct view *view, struct call *call);

/* The size of an element that the gather can convert to, or 0. */
uint32_t gather_converts_to(const char *dtype);
