/*
 * A rank of several threads on the C API, which a sanitizer can watch as it cannot watch Python.
 * Any error ends it.
 *
 * usage: soak-threads BOARD RANK SEED CLIP...
 */
#include <errno.h>
#include <fcntl.h>
#include <featurecache.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "tools/soaker/pattern.h"

enum {
    SLOTS = 64,
    THREADS = 4,
    BATCH_SIZE = 4,
    WINDOW = 15,
    PAUSE_MICROSECONDS = 40000,
};

/* As in corpus.py. */
static struct board {
    _Atomic int64_t fewest_rows[SLOTS], oldest[SLOTS], newest[SLOTS];
    _Atomic int64_t batches[SLOTS], should_rest[SLOTS], is_resting[SLOTS];
} *board;

static long rank;
static char **paths;
static unsigned clip_count;
static atomic_bool has_reached_daemon;
static atomic_int resting_threads;

struct sample {
    unsigned clip;
    int64_t oldest;
};

static void check(const struct sample *sample, const void *rows, int64_t start, int64_t count)
{
    int64_t version = pattern_check(rows, sample->clip, start, count);

    if (version < sample->oldest || version > board->newest[sample->clip]) {
        fprintf(stderr, "%s is version %" PRId64 ", and must be %" PRId64 " to %" PRId64 "\n",
                paths[sample->clip], version, sample->oldest, board->newest[sample->clip]);
        _exit(1);
    }
}

static int read_slice(const struct sample *sample, const struct fc_window *window,
                      struct fc_error *error)
{
    struct fc_slice slice;

    if (fc_slice(window->file, NULL, window->start, window->start + WINDOW, &slice, error) < 0)
        return error->code;
    check(sample, slice.data, window->start, WINDOW);
    fc_slice_release(&slice);
    return 0;
}

static int read_batch(unsigned *seed, struct fc_error *error)
{
    struct sample samples[BATCH_SIZE];
    struct fc_window windows[BATCH_SIZE] = {0};
    char rows[BATCH_SIZE][WINDOW * PATTERN_ROW_SIZE];
    struct fc_batch batch = {.length = WINDOW, .threads = 2, .out = rows, .out_size = sizeof rows};
    int status = 0;

    for (int i = 0; !status && i < BATCH_SIZE; i++) {
        unsigned clip = (unsigned)rand_r(seed) % clip_count;

        samples[i] = (struct sample){clip, board->oldest[clip]};
        windows[i].start = rand_r(seed) % (board->fewest_rows[clip] - WINDOW);
        status = fc_open(paths[clip], rand_r(seed) % 16 ? 0 : FC_WHOLE, &windows[i].file, error);
    }
    if (!status)
        status = fc_gather(windows, BATCH_SIZE, &batch, error);
    for (int i = 0; !status && i < BATCH_SIZE; i++)
        check(&samples[i], rows[i], windows[i].start, WINDOW);
    if (!status)
        status = read_slice(samples, windows, error);
    for (int i = 0; i < BATCH_SIZE; i++)
        fc_close(windows[i].file);
    return status;
}

static void rest(void)
{
    if (++resting_threads == THREADS)
        board->is_resting[rank] = true;
    while (board->should_rest[rank])
        usleep(PAUSE_MICROSECONDS);
    resting_threads--;
    board->is_resting[rank] = false;
}

static void *run(void *seed)
{
    for (;; usleep(PAUSE_MICROSECONDS)) {
        struct fc_error error;
        bool may_give_up = !has_reached_daemon;

        if (board->should_rest[rank])
            rest();

        int status = read_batch(seed, &error);
        if (status == 0) {
            has_reached_daemon = true;
            board->batches[rank]++;
        } else if (status != -ESTALE && status != -EBUSY &&
                   !(status == -EHOSTDOWN && may_give_up)) {
            fprintf(stderr, "%s\n", error.text);
            _exit(1);
        }
    }
    return NULL;
}

int main(int argc, char **argv)
{
    static unsigned seeds[THREADS];

    if (argc < 5)
        return 2;
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED,
                 open(argv[1], O_RDWR | O_CLOEXEC), 0);
    if (board == MAP_FAILED) {
        perror(argv[1]);
        return 1;
    }
    rank = strtol(argv[2], NULL, 10);
    paths = argv + 4;
    clip_count = (unsigned)argc - 4;
    for (unsigned i = 0; i < THREADS; i++) {
        pthread_t thread;

        seeds[i] = (unsigned)strtoul(argv[3], NULL, 10) + i;
        if (pthread_create(&thread, NULL, run, &seeds[i]) != 0)
            return 1;
    }
    for (;;)
        pause();
}
