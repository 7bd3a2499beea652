/* Each kernel against the portable one, and the portable one against arithmetic. */
#include <fenv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/kernels/kernel.h"
#include "tests/c/suite.h"

#ifdef __x86_64__
#include <pmmintrin.h>
static const struct kernel *const kernels[] = {&kernel_portable, &kernel_avx2, &kernel_avx512};
#else
static const struct kernel *const kernels[] = {&kernel_portable};
#endif

#define LIST_PAIR(source, output) {source, output},
static const struct pair {
    enum copy_type source, output;
} pairs[] = {KERNEL_EACH_SPAN(LIST_PAIR)};

enum {
    PAIRS = sizeof pairs / sizeof *pairs,
    HALVES = 1 << 16,
};

/* The low halves of float32 that lie on and round each place where either narrow type rounds. */
static const uint16_t low_halves[] = {0,      1,      0x0fff, 0x1000, 0x1001, 0x1fff,
                                      0x2000, 0x2001, 0x3000, 0x4000, 0x6000, 0x7fff,
                                      0x8000, 0x8001, 0xc000, 0xffff};

enum {
    LOW_HALVES = sizeof low_halves / sizeof *low_halves,
    SINGLES = HALVES * LOW_HALVES,
};

static _Alignas(KERNEL_LINE) char input[SINGLES * 4], expected[SINGLES * 4], actual[SINGLES * 4];

/* Every 16-bit pattern; for float32, each above each of `low_halves`. Returns how many. */
static size_t fill_input(enum copy_type type)
{
    if (type != COPY_FLOAT32) {
        for (size_t i = 0; i < HALVES; i++)
            memcpy(input + 2 * i, &(uint16_t){i}, 2);
        return HALVES;
    }
    for (size_t i = 0; i < SINGLES; i++)
        memcpy(input + 4 * i, &(uint32_t){i / LOW_HALVES << 16 | low_halves[i % LOW_HALVES]}, 4);
    return SINGLES;
}

static int fraction_bits(enum copy_type type)
{
    return type == COPY_FLOAT16 ? 10 : type == COPY_BFLOAT16 ? 7 : 23;
}

static int bias(enum copy_type type)
{
    return type == COPY_FLOAT16 ? 15 : 127;
}

/* As IEEE 754 defines it. */
static double value_at(const char *array, size_t index, enum copy_type type)
{
    size_t size = kernel_type_size(type);
    int width = fraction_bits(type), top = 2 * bias(type) + 1;
    uint32_t bits = 0;

    memcpy(&bits, array + index * size, size);
    int exponent = (int)(bits >> width) & top;
    uint32_t fraction = bits & ((1U << width) - 1);
    double value = exponent ? ldexp(fraction | 1U << width, exponent - bias(type) - width)
                            : ldexp(fraction, 1 - bias(type) - width);

    if (exponent == top)
        value = fraction ? NAN : INFINITY;
    return bits >> (8 * size - 1) ? -value : value;
}

static double rounded_to(enum copy_type type, double value)
{
    if (!isfinite(value) || value == 0)
        return value;
    int unit = (int)fmax(ilogb(value), 1 - bias(type)) - fraction_bits(type);
    double rounded = ldexp(nearbyint(ldexp(value, -unit)), unit);

    return fabs(rounded) < ldexp(2, bias(type)) ? rounded : copysign(INFINITY, value);
}

static bool same(double a, double b)
{
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

static void run(const struct kernel *kernel, struct pair pair, char *to, const char *from,
                size_t count, bool stream)
{
    kernel->spans[pair.source][pair.output](to, from, count, stream);
    kernel->drain();
}

START_TEST(portable_rounds_to_nearest_even)
{
    struct pair pair = pairs[_i];
    size_t count = fill_input(pair.source);

    run(&kernel_portable, pair, actual, input, count, false);
    for (size_t i = 0; i < count; i++) {
        double value = value_at(input, i, pair.source), got = value_at(actual, i, pair.output);

        if (!same(rounded_to(pair.output, value), got))
            ck_abort_msg("%a became %a", value, got);
    }
}
END_TEST

static void assert_every_value(const struct kernel *kernel, struct pair pair, void (*upset)(void))
{
    size_t count = fill_input(pair.source), size = kernel_type_size(pair.output);
    fenv_t calm;

    run(&kernel_portable, pair, expected, input, count, false);
    for (int stream = 0; stream < 2; stream++) {
        memset(actual, 0x55, count * size);
        fegetenv(&calm);
        if (upset)
            upset();
        run(kernel, pair, actual, input, count, stream);
        fesetenv(&calm);
        for (size_t i = 0; i < count; i++)
            if (memcmp(expected + i * size, actual + i * size, size) != 0 &&
                !same(value_at(expected, i, pair.output), value_at(actual, i, pair.output)))
                ck_abort_msg("%s differs at %a", kernel->name, value_at(input, i, pair.source));
    }
}

START_TEST(every_value_equals_portable)
{
    for (size_t i = 1; i < PAIRS; i++)
        assert_every_value(kernels[_i], pairs[i], NULL);
}
END_TEST

static void flush_and_round_down(void)
{
    fesetround(FE_DOWNWARD);
#ifdef __x86_64__
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
#endif
}

START_TEST(floating_point_modes_change_nothing)
{
    for (size_t i = 1; i < PAIRS; i++)
        assert_every_value(kernels[_i], pairs[i], flush_and_round_down);
}
END_TEST

static void assert_every_alignment(const struct kernel *kernel, struct pair pair, size_t count)
{
    size_t size = count * kernel_type_size(pair.source);
    size_t room = count * kernel_type_size(pair.output) + 2UL * KERNEL_LINE;

    for (size_t offset = 0; offset < KERNEL_LINE; offset++) {
        /* It ends where its allocation does, so that ASan sees a read past it. */
        size_t skew = (offset * 7 + count) % KERNEL_LINE + 1;
        char *from = memcpy(malloc(skew + size), input, skew + size);

        memset(expected, 0x55, room);
        run(&kernel_portable, pair, expected + offset, from + skew, count, false);
        for (int stream = 0; stream < 2; stream++) {
            memset(actual, 0x55, room);
            run(kernel, pair, actual + offset, from + skew, count, stream);
            if (memcmp(expected, actual, room) != 0)
                ck_abort_msg("%s differs for %zu at +%zu", kernel->name, count, offset);
        }
        free(from);
    }
}

START_TEST(every_length_and_alignment_equals_portable)
{
    unsigned seed = 1;

    /* No NaN, at any offset. */
    for (size_t i = 0; i < 2UL * HALVES; i++)
        input[i] = (char)(rand_r(&seed) & 0xdf);
    for (size_t i = 0; i < PAIRS; i++)
        for (size_t count = 0; count < HALVES / 3; count += count < 400 ? 1 : 1531)
            assert_every_alignment(kernels[_i], pairs[i], count);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("kernel");
    TCase *tests = tcase_create("kernel");

    tcase_add_loop_test(tests, portable_rounds_to_nearest_even, 1, PAIRS);
    for (int i = 0; i < (int)(sizeof kernels / sizeof kernels[0]); i++) {
        if (!kernel_is_usable(kernels[i])) {
            printf("SKIPPED: this CPU cannot run the %s kernel\n", kernels[i]->name);
            continue;
        }
        tcase_add_loop_test(tests, every_value_equals_portable, i, i + 1);
        tcase_add_loop_test(tests, floating_point_modes_change_nothing, i, i + 1);
        tcase_add_loop_test(tests, every_length_and_alignment_equals_portable, i, i + 1);
    }
    fflush(stdout);
    suite_add_tcase(suite, tests);
    return suite;
}
