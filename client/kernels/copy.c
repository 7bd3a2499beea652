/*
 * Chooses the kernel, the number of threads, and whether to use streaming stores. Threads take
 * small pieces of the work from a shared cursor, so a thread that starts late or is preempted
 * delays only its own piece.
 */
#include "client/kernels/copy.h"

#include <pthread.h>
#include <string.h>

#include "client/kernels/copy_pool.h"
#include "client/kernels/lanes.h"
#include "client/kernels/rows.h"
#include "proto/cpus.h"

/* Sizes are bytes of output. */
enum {
    /* a smaller output may still be in the CPU cache when it is read */
    LEAST_STREAMED_PLAN = 1 << 20,
    PIECE_SIZE = 256 << 10,
    SIZE_PER_CHOSEN_THREAD = 4 << 20,
    MOST_CHOSEN_THREADS = 4, /* kept low, because every rank on the host starts this many */
};

/* A run starts on a new page, whose address takes longer to translate than a lane looks ahead. */
enum { RUNS_AHEAD = 6, RUN_START = 128 };

enum copy_type copy_type_of(const char *dtype)
{
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "'<' is the host's order");
    static const char names[COPY_TYPES][4] = {
        [COPY_FLOAT16] = "<f2", [COPY_FLOAT32] = "<f4", [COPY_FLOAT64] = "<f8",
        [COPY_INT8] = "|i1",    [COPY_UINT8] = "|u1",   [COPY_INT16] = "<i2",
        [COPY_UINT16] = "<u2",  [COPY_INT32] = "<i4",   [COPY_UINT32] = "<u4",
        [COPY_INT64] = "<i8",
    };

    /* Each window is checked, and comparing four bytes takes one instruction. */
    if (dtype[0] && dtype[1] && dtype[2])
        for (enum copy_type type = 0; type < COPY_TYPES; type++)
            if (memcmp(dtype, names[type], sizeof names[type]) == 0)
                return type;
    return strcmp(dtype, "bfloat16") == 0 ? COPY_BFLOAT16 : COPY_RAW;
}

size_t copy_converted_size(enum copy_type from, enum copy_type to)
{
    return from != COPY_RAW && kernel_portable.spans[from][to] ? kernel_type_size(to) : 0;
}

struct cursor {
    const struct copy_run *run;
    int64_t row;
};

struct plan {
    const struct kernel *kernel;
    bool stream;
    const struct copy_run *end;

    pthread_mutex_t lock;
    struct cursor next;
};

/* Where the piece that starts `at` ends. */
static struct cursor piece_end(const struct plan *plan, struct cursor at)
{
    for (int64_t room = PIECE_SIZE; at.run < plan->end && room > 0; at.run++, at.row = 0) {
        int64_t row_size = (int64_t)rows_output_size(at.run);
        int64_t left = at.run->rows - at.row;

        if (left * row_size > PIECE_SIZE) {
            int64_t rows = (PIECE_SIZE + row_size - 1) / row_size;

            if (row_size < PIECE_SIZE)
                rows = (rows + ROWS_PER_BAND - 1) / ROWS_PER_BAND * ROWS_PER_BAND;
            if (rows < left)
                return (struct cursor){at.run, at.row + rows};
        }
        room -= left * row_size;
    }
    return at;
}

static void add_rows(struct lanes *lanes, struct copy_run run, int64_t first, int64_t end)
{
    run.to += first * run.to_stride;
    run.from += first * run.from_stride;
    run.rows = end - first;
    lanes_add(lanes, &run);
}

static void move_piece(const struct plan *plan, struct cursor at, struct cursor end)
{
    struct lanes lanes = {.kernel = plan->kernel, .stream = plan->stream};

    for (; at.run < end.run; at.run++, at.row = 0) {
        if (end.run - at.run > RUNS_AHEAD)
            kernel_prefetch(at.run[RUNS_AHEAD].from, RUN_START);
        if (at.row)
            add_rows(&lanes, *at.run, at.row, at.run->rows);
        else
            lanes_add(&lanes, at.run);
    }
    if (end.row)
        add_rows(&lanes, *at.run, at.row, end.row);
    lanes_finish(&lanes);
}

static void take_pieces(void *argument)
{
    struct plan *plan = argument;

    for (;;) {
        pthread_mutex_lock(&plan->lock);
        struct cursor start = plan->next;
        struct cursor end = plan->next = piece_end(plan, start);

        pthread_mutex_unlock(&plan->lock);
        if (start.run == plan->end)
            return;
        move_piece(plan, start, end);
    }
}

static size_t at_most(size_t value, size_t limit)
{
    return value < limit ? value : limit;
}

static size_t count_threads(size_t size, unsigned asked)
{
    if (asked)
        return at_most(at_most(asked, COPY_POOL_MAX_HELPERS + 1), size / PIECE_SIZE);
    size_t threads = at_most(size / SIZE_PER_CHOSEN_THREAD, MOST_CHOSEN_THREADS);

    return threads > 1 ? at_most(threads, cpus_usable()) : threads;
}

void copy_execute(const struct copy_run *runs, size_t count, unsigned threads)
{
    size_t size = 0;

    if (!count)
        return;
    for (size_t i = 0; i < count; i++)
        size += runs[i].rows * rows_output_size(&runs[i]);
    struct plan plan = {
        .kernel = kernel_best(),
        .stream = size >= LEAST_STREAMED_PLAN,
        .end = runs + count,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .next = {runs, 0},
    };
    size_t workers = count_threads(size, threads);

    if (workers > 1)
        copy_pool_run(take_pieces, &plan, workers - 1);
    else
        move_piece(&plan, plan.next, (struct cursor){plan.end, 0});
}
