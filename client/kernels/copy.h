/*
 * Copies rows from one address to another, and converts their type if needed. read/gather.c decides
 * what to copy; this code knows nothing about files. It uses the fastest kernel that the CPU
 * supports, with streaming stores for large copies.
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
    COPY_FLOAT64,
    COPY_INT8,
    COPY_UINT8,
    COPY_INT16,
    COPY_UINT16,
    COPY_INT32,
    COPY_UINT32,
    COPY_INT64,
    COPY_TYPES,
};

/* The type that a table names. */
enum copy_type copy_type_of(const char *dtype);

/* The size of a converted element, or 0 if the kernels have no such conversion. */
size_t copy_converted_size(enum copy_type from, enum copy_type to);

/*
 * Copies `rows` rows with any strides. Each output row is contiguous. No address needs to be
 * aligned.
 */
struct copy_run {
    char *to;
    const char *from;
    int64_t rows;
    int64_t to_stride;
    int64_t from_stride;                 /* 0 repeats one row */
    const struct table_dimension *shape; /* of one row at `from`; strides of 0 repeat an element */
    uint32_t ndim;
    uint32_t item_size;                /* at `from` */
    enum copy_type from_type, to_type; /* a conversion that the kernels have, or both COPY_RAW */
};

/*
 * Carries out every run on up to `threads` threads, including the calling one. With 0 it chooses
 * the number from the size of the work. It cannot fail: if no helper thread can start, the caller
 * does all the work. It is safe from many threads at once and after fork(). With one thread it
 * makes no system call.
 */
void copy_execute(const struct copy_run *runs, size_t count, unsigned threads);
