/* Random plans against a copy that moves one element at a time. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/kernels/rows.h"
#include "tests/c/guarded.h"
#include "tests/c/suite.h"

enum {
    SOURCE_SIZE = 32 << 20,
    MOST_RUNS = 12,
    MOST_DIMENSIONS = 3,
    GAP = 64,
};

static char *source;

struct plan {
    unsigned seed;
    struct copy_run runs[MOST_RUNS];
    struct table_dimension shapes[MOST_RUNS][MOST_DIMENSIONS + 1];
    size_t count, size;
    char *expected, *actual;
};

static void fill_source(void)
{
    unsigned seed = 1;

    source = guarded_map(SOURCE_SIZE);
    /* No NaN, at any offset. */
    for (size_t i = 0; i < SOURCE_SIZE; i += 2)
        memcpy(source + i, &(uint16_t){rand_r(&seed) & 0xdfdf}, 2);
}

static int64_t below(struct plan *plan, int64_t limit)
{
    return rand_r(&plan->seed) % limit;
}

static void choose_types(struct plan *plan, struct copy_run *run)
{
    static const uint32_t raw_sizes[] = {1, 2, 3, 4, 8, 16, 24, 512, 513, 5000};

    run->from_type = run->to_type = COPY_RAW;
    for (bool converts = below(plan, 2);
         converts && !copy_converted_size(run->from_type, run->to_type);) {
        run->from_type = below(plan, COPY_TYPES);
        run->to_type = below(plan, COPY_TYPES);
    }
    run->item_size = run->from_type ? kernel_type_size(run->from_type) : raw_sizes[below(plan, 10)];
}

/* Lays the axes out in C order or a random one, some with gaps and some with strides of 0. */
static void choose_layout(struct plan *plan, struct table_dimension *axes, uint32_t count,
                          int64_t item_size, int64_t most_bytes)
{
    uint32_t first = below(plan, 2) ? 0 : below(plan, count);
    bool backwards = below(plan, 4) == 0, padding = below(plan, 8) == 0;
    int64_t stride = item_size;

    for (uint32_t i = 0; i < count; i++) {
        struct table_dimension *axis = &axes[(first + (backwards ? i : count - 1 - i)) % count];
        int64_t most = below(plan, 3) ? most_bytes / stride : 3;

        if (below(plan, 6) == 0)
            stride += below(plan, 2) ? stride : 1;
        axis->length = below(plan, 50) ? 1 + below(plan, 1 + most / (count - i)) : 0;
        axis->stride = padding || below(plan, 12) == 0 ? 0 : stride;
        stride *= axis->length ? axis->length : 1;
    }
}

static void copy_slowly(const struct copy_run *run, char *to)
{
    bool converts = run->from_type != COPY_RAW;
    size_t size = converts ? kernel_type_size(run->to_type) : run->item_size;
    int64_t count = (int64_t)(rows_output_size(run) / size);

    for (int64_t row = 0; row < run->rows; row++) {
        for (int64_t i = 0; i < count; i++) {
            const char *from = run->from + row * run->from_stride;
            char *element = to + row * run->to_stride + i * size;

            for (int64_t axis = (int64_t)run->ndim - 1, rest = i; axis >= 0; axis--) {
                from += rest % run->shape[axis].length * run->shape[axis].stride;
                rest /= run->shape[axis].length;
            }
            if (converts)
                kernel_portable.spans[run->from_type][run->to_type](element, from, 1, false);
            else
                memcpy(element, from, size);
        }
    }
}

/* Adds runs until the output is `least_size` or there are MOST_RUNS. */
static void plan_make(struct plan *plan, unsigned seed, int64_t run_size, size_t least_size)
{
    size_t offsets[MOST_RUNS] = {0};

    *plan = (struct plan){.seed = seed, .size = GAP};
    while (plan->count < MOST_RUNS && plan->size < least_size) {
        struct copy_run *run = &plan->runs[plan->count];
        struct table_dimension *axes = plan->shapes[plan->count];

        choose_types(plan, run);
        run->ndim = below(plan, MOST_DIMENSIONS + 1);
        choose_layout(plan, axes, run->ndim + 1, run->item_size, run_size);
        run->shape = axes + 1;
        run->rows = axes[0].length;
        run->from_stride = axes[0].stride;
        run->from = source + below(plan, 4096);
        run->to_stride = (int64_t)rows_output_size(run) + (below(plan, 3) ? 0 : below(plan, 9));
        int64_t reach = 4096 + run->item_size;

        for (uint32_t i = 0; i <= run->ndim; i++)
            reach += axes[i].length * axes[i].stride;
        if (reach > SOURCE_SIZE || run->rows * run->to_stride > 4 * run_size)
            continue;
        offsets[plan->count++] = plan->size;
        plan->size += run->rows * run->to_stride + (below(plan, 2) ? 0 : below(plan, GAP));
    }
    plan->expected = memset(malloc(plan->size), 0x55, plan->size);
    plan->actual = malloc(plan->size);
    for (size_t i = 0; i < plan->count; i++) {
        plan->runs[i].to = plan->actual + offsets[i];
        copy_slowly(&plan->runs[i], plan->expected + offsets[i]);
    }
}

static bool plan_executes(struct plan *plan, unsigned threads)
{
    memset(plan->actual, 0x55, plan->size);
    copy_execute(plan->runs, plan->count, threads);
    return memcmp(plan->expected, plan->actual, plan->size) == 0;
}

static void plan_free(struct plan *plan)
{
    free(plan->expected);
    free(plan->actual);
}

START_TEST(any_layout_is_copied)
{
    struct plan plan;

    for (unsigned seed = 0; seed < 1500; seed++) {
        plan_make(&plan, seed, seed % 2 ? 20000 : 200, SIZE_MAX);
        ck_assert_msg(plan_executes(&plan, 1), "seed %u", seed);
        plan_free(&plan);
    }
}
END_TEST

/* The source's last element ends where its memory does. */
static void assert_transposes(uint32_t size, int64_t rows, int64_t columns, int64_t gap)
{
    struct table_dimension shape = {columns, (rows + gap) * size};
    struct plan plan = {.count = 1, .size = rows * columns * size + GAP};

    plan.expected = memset(malloc(plan.size), 0x55, plan.size);
    plan.actual = malloc(plan.size);
    plan.runs[0] = (struct copy_run){
        .to = plan.actual,
        .from = source + SOURCE_SIZE - (columns * shape.stride - gap * size),
        .rows = rows,
        .to_stride = columns * size,
        .from_stride = size,
        .shape = &shape,
        .ndim = 1,
        .item_size = size,
    };
    copy_slowly(plan.runs, plan.expected);
    ck_assert_msg(plan_executes(&plan, 1), "%ld x %ld of size %u", rows, columns, size);
    plan_free(&plan);
}

START_TEST(matrices_are_transposed_at_the_edges_of_blocks_and_tiles)
{
    static const int64_t sides[] = {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 128, 129, 300};
    enum { SIDES = sizeof sides / sizeof *sides };

    for (uint32_t size = 1; size <= 16; size *= 2)
        for (size_t i = 0; i < (size_t)SIDES * SIDES; i++)
            assert_transposes(size, sides[i / SIDES], sides[i % SIDES], (int64_t)i % 3);
}
END_TEST

START_TEST(large_plans_are_copied_on_any_number_of_threads)
{
    static const unsigned threads[] = {1, 0, 2, 7, 1000};
    struct plan plan;

    for (unsigned seed = 0; seed < 12; seed++) {
        plan_make(&plan, seed, 4 << 20, 9 << 20);
        for (size_t i = 0; i < sizeof threads / sizeof *threads; i++)
            ck_assert_msg(plan_executes(&plan, threads[i]), "seed %u on %u", seed, threads[i]);
        plan_free(&plan);
    }
}
END_TEST

static atomic_bool stopping;

/* Returns its plan if every copy was right. */
static void *keep_copying(void *plan)
{
    do {
        if (!plan_executes(plan, 3))
            return NULL;
    } while (!stopping);
    return plan;
}

START_TEST(callers_share_helpers_while_another_forks)
{
    struct plan plans[3];
    pthread_t callers[2];

    for (unsigned i = 0; i < 3; i++)
        plan_make(&plans[i], i, 2 << 20, 1 << 20);
    for (unsigned i = 0; i < 2; i++)
        ck_assert_int_eq(pthread_create(&callers[i], NULL, keep_copying, &plans[i]), 0);
    for (int round = 0, status; round < 10; round++) {
        ck_assert(plan_executes(&plans[2], 3));
        pid_t child = fork();

        if (child == 0)
            _exit(!plan_executes(&plans[2], 3));
        ck_assert_int_eq(waitpid(child, &status, 0), child);
        ck_assert_int_eq(status, 0);
    }
    stopping = true;
    for (unsigned i = 0; i < 2; i++) {
        void *result;

        pthread_join(callers[i], &result);
        ck_assert_ptr_eq(result, &plans[i]);
    }
    for (unsigned i = 0; i < 3; i++)
        plan_free(&plans[i]);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("copy");
    TCase *tests = tcase_create("copy");
    TCase *forking = tcase_create("forking");

    tcase_add_unchecked_fixture(tests, fill_source, NULL);
    tcase_add_test(tests, any_layout_is_copied);
    tcase_add_test(tests, matrices_are_transposed_at_the_edges_of_blocks_and_tiles);
    tcase_add_test(tests, large_plans_are_copied_on_any_number_of_threads);
    suite_add_tcase(suite, tests);

    tcase_add_unchecked_fixture(forking, fill_source, NULL);
    tcase_add_test(forking, callers_share_helpers_while_another_forks);
    tcase_set_tags(forking, "threads-after-fork");
    suite_add_tcase(suite, forking);
    return suite;
}
