/*
 * The gather's inner half: moves rows between addresses, converting on the way. It knows nothing of
 * files. Large plans use streaming stores, and the fastest kernel that the CPU has.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/table.h"

/* In the host's byte order. Elements of any other type are COPY_RAW, on both sides. */
enum copy_type {
    COPY_RAW,
    COPY_FLOAT16,
    COPY_BFLOAT16,
    COPY_FLOAT32,
};

/* `rows` rows, from wherever they lie, to rows that are each contiguous. Nothing need be aligned.
 */
struct copy_run {
    char *to;
    const char *from; /* already of the output's type if `from_type` is that or COPY_RAW */
    int64_t rows;
    int64_t to_stride;
    int64_t from_stride;                 /* 0 repeats one row */
    const struct table_dimension *shape; /* of one row at `from`; strides of 0 repeat an element */
    uint32_t ndim;
    uint32_t item_size; /* at `from` */
    enum copy_type from_type;
    enum copy_type to_type;
};

/*
 * Carries out every run, on up to `threads` threads, this one included; 0 picks a number that suits
 * the work. It cannot fail: with no helper thread it works alone. Safe from many threads at once
 * and after fork(). With one thread it makes no system call.
 */
void copy_execute(const struct copy_run *runs, size_t count, unsigned threads);
