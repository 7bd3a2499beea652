/*
 * The first half of a gather: it turns windows of open files into copy runs (kernels/copy.h). A
 * window is cut into pieces, each of them real rows or padding, and each piece is copied once for
 * each column. Rows of files that are not mapped are fetched first, in one request.
 */
#pragma once

#include "client/kernels/copy.h"
#include "client/read/view.h"

/* Where a clip's arrays are in its file. */
struct array_spec {
    const char *const *keys;      /* one for each column */
    const struct raw_layout *raw; /* for a file with no header, which has no keys; else NULL */
    int axis;                     /* the time axis */
};

/* One array of each clip, and its place in the output. */
struct gather_column {
    const char *dtype;   /* of the output */
    enum copy_type type; /* copy_type_of(dtype) */
    const char *stored;  /* the dtype that files must have, or NULL for any that can be converted */
    uint32_t item_size;
    uint32_t ndim; /* of one row */
    int64_t shape[TABLE_MAX_DIMENSIONS];
    char *to;
    int64_t row_stride;  /* the size of a window in the output, divided by its length */
    uint32_t time_axis;  /* how many dimensions of a row come before time in the output */
    int64_t time_stride; /* equal to row_stride if time comes first */
    const void *pad;     /* one element */
};

/* A clip's array in memory, in which the elements of a row are evenly spaced. */
struct flat_array {
    uintptr_t data;
    int64_t rows;
    int64_t row_stride;
    struct table_dimension row;
    uint32_t item_size;
    enum copy_type type;
};

/* It has either `flat` or `file`, or neither for a clip with no rows. */
struct gather_window {
    const struct flat_array *flat; /* one for each column, already checked */
    struct file *file;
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

/* Fails unless the rows of a view, which has time first, can join the column. */
int gather_check_rows(const struct gather_column *column, const struct view *view,
                      struct error *error);

/* Sets everything but `data`. False if the view is not flat. */
bool gather_flatten(const struct view *view, struct flat_array *array);

/* Whether time is first or last in the output. */
bool gather_takes_flat_arrays(const struct gather *gather);

/* The size of an element of dtype `to`, or 0 if the gather cannot make it from dtype `from`. */
uint32_t gather_converted_size(const char *from, const char *to);
