#include "client/kernels/lanes.h"

#include "client/kernels/rows.h"

/* In bytes of the source. */
enum {
    CHUNK = 512,         /* prefetches in longer bursts stall the core */
    LONG_ROW = 64 << 10, /* the kernels stream such a span in several parts at once */
};

KERNEL_INLINE void prefetch_chunk(const struct lane *lane)
{
    const struct strips *strips = &lane->strips;
    int64_t size = strips->strip.length * strips->in;
    int64_t rows = MIN(lane->rows_per_chunk, strips->rows);

    if (!rows) {
        int64_t done = lane->done * strips->in;

        kernel_prefetch(lane->from + done, MIN(size - done, CHUNK));
    } else if (strips->from_stride <= size) {
        kernel_prefetch(lane->from, (rows - 1) * strips->from_stride + size);
    } else {
        for (int64_t row = 0; row < rows; row++)
            kernel_prefetch(lane->from + row * strips->from_stride, size);
    }
}

KERNEL_INLINE void skip_rows(struct lane *lane, int64_t rows)
{
    lane->to += rows * lane->strips.to_stride;
    lane->from += rows * lane->strips.from_stride;
    lane->strips.rows -= rows;
}

/* It works on a copy, which stays in registers whatever the rows' stores might overwrite. */
KERNEL_INLINE void move_whole_rows(struct lane *lane)
{
    const struct lane at = *lane;
    int64_t rows = MIN(at.rows_per_chunk, at.strips.rows);

    for (int64_t row = 0; row < rows; row++)
        strips_move(&at.strips, at.to + row * at.strips.to_stride,
                    at.from + row * at.strips.from_stride, at.strips.strip.length);
    skip_rows(lane, rows);
}

/* The sizes of elements are powers of two, and a shift is much faster than a division. */
KERNEL_INLINE void move_part_of_row(struct lane *lane)
{
    const struct strips *strips = &lane->strips;
    int64_t end = lane->done + (CHUNK >> __builtin_ctzll(strips->in));

    /* Streaming stores need whole lines, so each chunk ends with one. */
    end -= (int64_t)((uintptr_t)(lane->to + end * strips->out) % KERNEL_LINE) >>
           __builtin_ctzll(strips->out);
    if (end + KERNEL_LINE > strips->strip.length)
        end = strips->strip.length;
    strips_move(strips, lane->to + lane->done * strips->out, lane->from + lane->done * strips->in,
                end - lane->done);
    lane->done = end;
    if (end == strips->strip.length) {
        lane->done = 0;
        skip_rows(lane, 1);
    }
}

/* Returns whether the lane is still busy. */
KERNEL_INLINE bool take_turn(struct lane *lane)
{
    const struct strips *strips = &lane->strips;

    if (!strips->rows)
        return false;
    if (lane->rows_per_chunk)
        move_whole_rows(lane);
    else
        move_part_of_row(lane);
    if (strips->rows)
        prefetch_chunk(lane);
    return strips->rows;
}

static struct lane *await_free_lane(struct lanes *lanes)
{
    for (;;) {
        struct lane *lane = &lanes->lanes[lanes->turn++ % LANES_COUNT];

        if (!take_turn(lane))
            return lane;
    }
}

/* The number of elements in a row, or -1 if it is not contiguous. */
static int64_t contiguous_length(const struct copy_run *run)
{
    int64_t length = 1;

    for (uint32_t i = run->ndim; i-- > 0; length *= run->shape[i].length)
        if (run->shape[i].length != 1 && run->shape[i].stride != length * run->item_size)
            return -1;
    return length;
}

/* False if the run is better copied by itself. A plain copy's elements are bytes. */
KERNEL_INLINE bool describe(struct strips *strips, const struct copy_run *run)
{
    int64_t length = contiguous_length(run);

    if (length <= 0 || !run->rows || !run->item_size)
        return false;
    if (strips->to_stride == length * strips->out) {
        if (strips->from_stride == length * strips->in) {
            length *= strips->rows;
            strips->rows = 1;
        } else if (length == 1) {
            return false; /* the rows are the scattered elements of one strip */
        }
    }
    if (!strips->converts) {
        length *= strips->in;
        strips->in = strips->out = 1;
    }
    strips->strip.length = length;
    strips->strip.stride = strips->in;
    return length * strips->in < LONG_ROW || !strips->stream;
}

void lanes_add(struct lanes *lanes, const struct copy_run *run)
{
    struct lane *lane = await_free_lane(lanes);

    strips_init(&lane->strips, run, lanes->kernel, lanes->stream);
    if (!describe(&lane->strips, run)) {
        lane->strips.rows = 0;
        rows_move(run, lanes->kernel, lanes->stream);
        return;
    }
    lane->to = run->to;
    lane->from = run->from;
    lane->rows_per_chunk = CHUNK / (lane->strips.strip.length * lane->strips.in);
    prefetch_chunk(lane);
}

void lanes_finish(struct lanes *lanes)
{
    for (bool is_busy = true; is_busy;) {
        is_busy = false;
        for (unsigned i = 0; i < LANES_COUNT; i++)
            is_busy |= take_turn(&lanes->lanes[(lanes->turn + i) % LANES_COUNT]);
    }
    if (lanes->stream)
        lanes->kernel->drain();
}
