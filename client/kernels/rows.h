/* Breaks the rows of a run, however they are laid out, into spans for a kernel. */
#pragma once

#include "client/kernels/kernel.h"

enum {
    /*
     * Neighbouring rows of a transposed array share cache lines, so this many are copied together.
     */
    ROWS_PER_BAND = 32
};

/* The bytes that each row takes in the output. */
size_t rows_output_size(const struct copy_run *run);

void rows_move(const struct copy_run *run, const struct kernel *kernel, bool stream);
