/*
 * First, adjacent dimensions of a row are merged where their strides allow it. The last remaining
 * dimension is called a strip: evenly spaced elements that go to consecutive output addresses. For
 * each index in the other dimensions, the strips of all rows are copied in one of three ways:
 * directly if they are contiguous, from a repeated pattern if they are padding, and otherwise
 * through a small buffer (a tile) that makes them contiguous.
 */
#include "client/kernels/rows.h"

#include <string.h>

enum {
    TILE_WIDTH = 512,    /* bytes; a tile takes half of the smallest L1 cache */
    PATTERN_SIZE = 4096, /* bytes */
    TINY_SPAN = 32,      /* up to this many bytes, an inline copy is faster than a call */
    COLUMNS_AHEAD = 24,  /* hardware does not prefetch strides as long as a page */
};

struct strips {
    int64_t rows, to_stride, from_stride;
    struct table_dimension strip;
    size_t in, out; /* an element's size */
    bool converts;
    kernel_span *span;
    bool stream;
};

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static bool converts(const struct copy_run *run)
{
    return run->from_type != COPY_RAW && run->from_type != run->to_type;
}

static size_t output_item_size(const struct copy_run *run)
{
    return converts(run) ? kernel_type_size(run->to_type) : run->item_size;
}

size_t rows_output_size(const struct copy_run *run)
{
    size_t size = output_item_size(run);

    for (uint32_t i = 0; i < run->ndim; i++)
        size *= run->shape[i].length;
    return size;
}

/* Copies between `width` and 2 * `width` bytes, as two fixed-size copies that may overlap. */
KERNEL_INLINE void copy_ends(char *to, const char *from, size_t size, size_t width)
{
    memcpy(to, from, width);
    memcpy(to + size - width, from + size - width, width);
}

KERNEL_INLINE void move_elements(const struct strips *strips, char *to, const char *from,
                                 size_t count)
{
    size_t size = count * strips->in;

    if (strips->converts)
        strips->span(to, from, count, strips->stream);
    else if (size > TINY_SPAN)
        strips->span(to, from, size, strips->stream);
    else if (size >= 16)
        copy_ends(to, from, size, 16);
    else if (size >= 8)
        copy_ends(to, from, size, 8);
    else if (size >= 4)
        copy_ends(to, from, size, 4);
    else if (size >= 2)
        copy_ends(to, from, size, 2);
    else if (size)
        *to = *from;
}

static void move_contiguous(const struct strips *strips, char *to, const char *from)
{
    for (int64_t row = 0; row < strips->rows; row++)
        move_elements(strips, to + row * strips->to_stride, from + row * strips->from_stride,
                      strips->strip.length);
}

static void move_repeated(const struct strips *strips, char *to, const char *from)
{
    _Alignas(KERNEL_LINE) char pattern[PATTERN_SIZE];
    int64_t length = strips->strip.length;
    int64_t count = least(length, (int64_t)(PATTERN_SIZE / strips->in));
    int64_t in = (int64_t)strips->in;

    memcpy(pattern, from, in);
    for (int64_t done = 1; done < count; done *= 2)
        memcpy(pattern + done * in, pattern, least(done, count - done) * in);
    for (int64_t row = 0; row < strips->rows; row++)
        for (int64_t done = 0; done < length; done += count)
            move_elements(strips, to + row * strips->to_stride + done * strips->out, pattern,
                          least(count, length - done));
}

/* Column by column, so that each line of a transposed source is visited once. */
KERNEL_INLINE void fill_tile_of(size_t size, char tile[][TILE_WIDTH], const char *from,
                                struct table_dimension rows, struct table_dimension columns)
{
    for (int64_t column = 0; column < columns.length; column++, from += columns.stride) {
        const char *ahead = from + COLUMNS_AHEAD * columns.stride;

        __builtin_prefetch(ahead);
        __builtin_prefetch(ahead + (rows.length - 1) * rows.stride);
#pragma GCC unroll 4
        for (int64_t row = 0; row < rows.length; row++)
            memcpy(&tile[row][column * size], from + row * rows.stride, size);
    }
}

static void fill_tile(size_t size, char tile[][TILE_WIDTH], const char *from,
                      struct table_dimension rows, struct table_dimension columns)
{
    switch (size) {
    case 1:
        fill_tile_of(1, tile, from, rows, columns);
        break;
    case 2:
        fill_tile_of(2, tile, from, rows, columns);
        break;
    case 4:
        fill_tile_of(4, tile, from, rows, columns);
        break;
    case 8:
        fill_tile_of(8, tile, from, rows, columns);
        break;
    default:
        fill_tile_of(size, tile, from, rows, columns);
    }
}

static void move_scattered(const struct strips *strips, char *to, const char *from)
{
    _Alignas(KERNEL_LINE) char tile[ROWS_PER_TILE][TILE_WIDTH];
    struct table_dimension rows = {0, strips->from_stride}, columns = {0, strips->strip.stride};
    int64_t width = (int64_t)(TILE_WIDTH / strips->in);

    for (int64_t top = 0; top < strips->rows; top += rows.length) {
        rows.length = least(ROWS_PER_TILE, strips->rows - top);
        for (int64_t left = 0; left < strips->strip.length; left += columns.length) {
            columns.length = least(width, strips->strip.length - left);
            fill_tile(strips->in, tile, from + top * rows.stride + left * columns.stride, rows,
                      columns);
            for (int64_t row = 0; row < rows.length; row++)
                move_elements(strips, to + (top + row) * strips->to_stride + left * strips->out,
                              tile[row], columns.length);
        }
    }
}

static void move_strips(const struct strips *strips, char *to, const char *from)
{
    if (strips->strip.stride == (int64_t)strips->in)
        move_contiguous(strips, to, from);
    else if (strips->strip.stride == 0 && strips->from_stride == 0)
        move_repeated(strips, to, from);
    else
        move_scattered(strips, to, from);
}

/* Returns how many dimensions are left: at least one, the strip. */
static uint32_t merge_dimensions(const struct copy_run *run, struct table_dimension *merged)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < run->ndim; i++) {
        struct table_dimension next = run->shape[i];

        if (next.length == 1)
            continue;
        if (count && merged[count - 1].stride == next.length * next.stride)
            next.length *= merged[--count].length;
        merged[count++] = next;
    }
    /* An element too large for a tile is a strip by itself. */
    if (!count || (run->item_size > TILE_WIDTH && merged[count - 1].stride != run->item_size))
        merged[count++] = (struct table_dimension){1, run->item_size};
    return count;
}

/* Copies the strips at each index of the `outer` dimensions, with the last dimension fastest. */
static void move_outer_dimensions(const struct strips *strips, char *to, const char *from,
                                  const struct table_dimension *outer, uint32_t ndim)
{
    int64_t place[TABLE_MAX_DIMENSIONS] = {0};

    for (uint32_t turning = ndim; turning; to += strips->strip.length * strips->out) {
        move_strips(strips, to, from);
        for (turning = ndim; turning; turning--) {
            const struct table_dimension *dimension = &outer[turning - 1];

            if (++place[turning - 1] < dimension->length) {
                from += dimension->stride;
                break;
            }
            from -= (dimension->length - 1) * dimension->stride;
            place[turning - 1] = 0;
        }
    }
}

void rows_move(const struct copy_run *run, const struct kernel *kernel, bool stream)
{
    struct table_dimension shape[TABLE_MAX_DIMENSIONS + 1];
    int64_t row_size = (int64_t)rows_output_size(run);

    if (!row_size || !run->rows)
        return;
    uint32_t outer = merge_dimensions(run, shape) - 1;
    struct strips strips = {
        .rows = run->rows,
        .to_stride = run->to_stride,
        .from_stride = run->from_stride,
        .strip = shape[outer],
        .in = run->item_size,
        .out = output_item_size(run),
        .converts = converts(run),
        .span = converts(run) ? kernel->spans[run->from_type][run->to_type]
                              : kernel->spans[COPY_RAW][COPY_RAW],
        .stream = stream,
    };

    if (outer) {
        /*
         * Copy one tile of rows at a time, so that their cache lines are still cached at the next
         * index.
         */
        for (int64_t top = 0; top < run->rows; top += ROWS_PER_TILE) {
            strips.rows = least(ROWS_PER_TILE, run->rows - top);
            move_outer_dimensions(&strips, run->to + top * run->to_stride,
                                  run->from + top * run->from_stride, shape, outer);
        }
        return;
    }
    if (strips.strip.length == 1 && run->item_size <= TILE_WIDTH && run->to_stride == row_size)
        strips.strip.stride = run->from_stride;
    if (run->to_stride == row_size &&
        run->from_stride == strips.strip.length * strips.strip.stride) {
        /*
         * Each row starts where the last one ended, in input and output, so copy them as one row.
         */
        strips.strip.length *= strips.rows;
        strips.rows = 1;
    }
    move_strips(&strips, run->to, run->from);
}
