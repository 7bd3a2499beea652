/*
 * First, adjacent dimensions of a row are merged where their strides allow it. The last remaining
 * dimension is called a strip: evenly spaced elements that go to consecutive output addresses. For
 * each index in the other dimensions, the strips of all rows are copied in one of three ways:
 * directly if they are contiguous, from a repeated pattern if they are padding, and otherwise
 * a tile at a time. A tile passes through a buffer if it is to be converted or streamed.
 */
#include "client/kernels/rows.h"

#include "client/kernels/strips.h"
#include "client/kernels/transpose.h"

enum {
    MOST_TILE_ROWS = 128,

    /* In bytes. */
    TILE_SIZE = 64 << 10,
    LEAST_TILE_WIDTH = TILE_SIZE / MOST_TILE_ROWS,
    PATTERN_SIZE = 4096,
};

size_t rows_output_size(const struct copy_run *run)
{
    size_t size = run->from_type == COPY_RAW ? run->item_size : kernel_type_size(run->to_type);

    for (uint32_t i = 0; i < run->ndim; i++)
        size *= run->shape[i].length;
    return size;
}

static void move_contiguous(const struct strips *strips, char *to, const char *from)
{
    for (int64_t row = 0; row < strips->rows; row++)
        strips_move(strips, to + row * strips->to_stride, from + row * strips->from_stride,
                    strips->strip.length);
}

static void move_repeated(const struct strips *strips, char *to, const char *from)
{
    _Alignas(KERNEL_LINE) char pattern[PATTERN_SIZE];
    int64_t length = strips->strip.length;
    int64_t count = MIN(length, PATTERN_SIZE / strips->in);
    int64_t in = strips->in;

    memcpy(pattern, from, in);
    for (int64_t done = 1; done < count; done *= 2)
        memcpy(pattern + done * in, pattern, MIN(done, count - done) * in);
    for (int64_t row = 0; row < strips->rows; row++)
        for (int64_t done = 0; done < length; done += count)
            strips_move(strips, to + row * strips->to_stride + done * strips->out, pattern,
                        MIN(count, length - done));
}

/* Column by column, so that each line of the source is visited once. */
KERNEL_INLINE void fill_tile_of(size_t size, struct transpose tile, int64_t row_stride)
{
    for (int64_t column = 0; column < tile.columns; column++) {
        const char *from = tile.from + column * tile.from_stride;
        const char *ahead = from + TRANSPOSE_AHEAD * tile.from_stride;

        __builtin_prefetch(ahead);
        __builtin_prefetch(ahead + (tile.rows - 1) * row_stride);
#pragma GCC unroll 4
        for (int64_t row = 0; row < tile.rows; row++)
            memcpy(tile.to + row * tile.to_stride + column * size, from + row * row_stride, size);
    }
}

/* `row_stride` is the source's, whose columns need not be contiguous. */
static void fill_tile(size_t size, const struct transpose *tile, int64_t row_stride)
{
    if (row_stride == (int64_t)size && transpose_run(tile, size))
        return;
    switch (size) {
    case 1:
        fill_tile_of(1, *tile, row_stride);
        break;
    case 2:
        fill_tile_of(2, *tile, row_stride);
        break;
    case 4:
        fill_tile_of(4, *tile, row_stride);
        break;
    case 8:
        fill_tile_of(8, *tile, row_stride);
        break;
    default:
        fill_tile_of(size, *tile, row_stride);
    }
}

static void empty_tile(const struct strips *strips, char *to, const struct transpose *tile)
{
    if (strips->to_stride == tile->columns * strips->out) {
        strips_move(strips, to, tile->to, tile->rows * tile->columns);
        return;
    }
    for (int64_t row = 0; row < tile->rows; row++)
        strips_move(strips, to + row * strips->to_stride, tile->to + row * tile->to_stride,
                    tile->columns);
}

/* The size of the fewest equal parts of `length` that are no larger than `most`. */
static int64_t even_part(int64_t length, int64_t most)
{
    int64_t parts = (length + most - 1) / most;

    return (length + parts - 1) / parts;
}

static void move_scattered(const struct strips *strips, char *to, const char *from)
{
    _Alignas(KERNEL_LINE) char buffer[TILE_SIZE];
    int64_t in = strips->in, length = strips->strip.length;
    /* Whole rows are best, because they leave the tile as one span. */
    int64_t whole_rows = MIN(TILE_SIZE / (length * in), MOST_TILE_ROWS);
    int64_t height = even_part(strips->rows, MAX(whole_rows, ROWS_PER_BAND));
    int64_t width = even_part(length, TILE_SIZE / height / in);
    bool is_buffered = strips->converts || strips->stream;

    for (int64_t top = 0; top < strips->rows; top += height)
        for (int64_t left = 0; left < length; left += width) {
            char *corner = to + top * strips->to_stride + left * strips->out;
            int64_t columns = MIN(width, length - left);
            struct transpose tile = {
                .to = is_buffered ? buffer : corner,
                .to_stride = is_buffered ? columns * in : strips->to_stride,
                .from = from + top * strips->from_stride + left * strips->strip.stride,
                .rows = MIN(height, strips->rows - top),
                .columns = columns,
                .from_stride = strips->strip.stride,
            };

            fill_tile(in, &tile, strips->from_stride);
            if (is_buffered)
                empty_tile(strips, corner, &tile);
        }
}

static void move_strips(const struct strips *strips, char *to, const char *from)
{
    if (strips->strip.stride == strips->in)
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
    if (!count || (run->item_size > LEAST_TILE_WIDTH && merged[count - 1].stride != run->item_size))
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
    struct strips strips;

    strips_init(&strips, run, kernel, stream);
    strips.strip = shape[outer];
    if (outer) {
        /*
         * Copy one band of rows at a time, so that their cache lines are still cached at the next
         * index.
         */
        for (int64_t top = 0; top < run->rows; top += ROWS_PER_BAND) {
            strips.rows = MIN(ROWS_PER_BAND, run->rows - top);
            move_outer_dimensions(&strips, run->to + top * run->to_stride,
                                  run->from + top * run->from_stride, shape, outer);
        }
        return;
    }
    if (strips.strip.length == 1 && run->item_size <= LEAST_TILE_WIDTH &&
        run->to_stride == row_size)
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
