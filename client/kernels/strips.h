/* Rows of evenly spaced elements, and the kernel's function that copies or converts them. */
#pragma once

#include <string.h>

#include "client/kernels/kernel.h"

/* Each row's strip goes to consecutive output addresses. */
struct strips {
    int64_t rows, to_stride, from_stride;
    struct table_dimension strip;
    int64_t in, out; /* an element's size */
    kernel_span *span;
    bool converts;
    bool stream;
};

/*
 * The caller sets `strip`. Assigning a whole struct would build it on the stack, and reading that
 * back stalls the CPU for longer than a small copy takes.
 */
KERNEL_INLINE void strips_init(struct strips *strips, const struct copy_run *run,
                               const struct kernel *kernel, bool stream)
{
    strips->rows = run->rows;
    strips->to_stride = run->to_stride;
    strips->from_stride = run->from_stride;
    strips->converts = run->from_type != COPY_RAW;
    strips->in = run->item_size;
    strips->out = strips->converts ? (int64_t)kernel_type_size(run->to_type) : run->item_size;
    strips->span = kernel->spans[run->from_type][run->to_type];
    strips->stream = stream;
}

/* Copies between `width` and 2 * `width` bytes, as two fixed-size copies that may overlap. */
KERNEL_INLINE void strips_copy_ends(char *to, const char *from, size_t size, size_t width)
{
    memcpy(to, from, width);
    memcpy(to + size - width, from + size - width, width);
}

/* Moves elements that are contiguous on both sides. */
KERNEL_INLINE void strips_move(const struct strips *strips, char *to, const char *from,
                               size_t count)
{
    enum { TINY = 32 }; /* up to this many bytes, an inline copy is faster than a call */
    size_t size = count * strips->in;

    if (strips->converts)
        strips->span(to, from, count, strips->stream);
    else if (size > TINY && strips->stream)
        strips->span(to, from, size, true);
    else if (size > TINY)
        memcpy(to, from, size);
    else if (size >= 16)
        strips_copy_ends(to, from, size, 16);
    else if (size >= 8)
        strips_copy_ends(to, from, size, 8);
    else if (size >= 4)
        strips_copy_ends(to, from, size, 4);
    else if (size >= 2)
        strips_copy_ends(to, from, size, 2);
    else if (size)
        *to = *from;
}
