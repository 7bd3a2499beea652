/* Transposes a matrix in square blocks that fit vector registers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TRANSPOSE_AHEAD = 24 }; /* columns to prefetch: hardware does not follow long strides */

/* The output's rows are contiguous, and so are the source's columns. Strides are in bytes. */
struct transpose {
    char *to;
    const char *from;
    int64_t rows, columns;
    int64_t to_stride;   /* between rows */
    int64_t from_stride; /* between columns */
};

/* False, with nothing copied, unless `item_size` is 1, 2, 4 or 8 and a whole block fits. */
bool transpose_run(const struct transpose *matrix, size_t item_size);
