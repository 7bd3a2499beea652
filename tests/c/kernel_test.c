/* Each kernel against the portable one, and the portable one against arithmetic. */
#include <fenv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/kernels/kernel.h"
#include "tests/c/guarded.h"
#include "tests/c/suite.h"

#ifdef __x86_64__
#include <pmmintrin.h>
extern const struct kernel kernel_avx512_stand_in;
#endif

static const struct kernel *kernels[3] = {&kernel_portable};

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

/*
 * Every 16-bit pattern; for float32, each above each of `low_halves`. In other wide types, the bits
 * below it are random, and for float64 often at or beside a tie. Returns how many.
 */
static size_t fill_input(enum copy_type type)
{
    size_t size = kernel_type_size(type);
    unsigned seed = 1;

    if (size > 2 && type != COPY_FLOAT32) {
        for (uint64_t i = 0; i < HALVES; i++) {
            uint64_t bits = i << 48 | (uint64_t)rand_r(&seed) << 17 | rand_r(&seed) >> 14;

            if (i % 2)
                bits = (bits >> 29 << 29) + (1 << 28) - 1 + rand_r(&seed) % 3;
            memcpy(input + i * size, (char *)&bits + 8 - size, size);
        }
        return HALVES;
    }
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
static double float_at(const char *array, size_t index, enum copy_type type)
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

static double value_at(const char *array, size_t index, enum copy_type type)
{
    switch (type) {
    case COPY_INT8:
        return ((const int8_t *)array)[index];
    case COPY_UINT8:
        return ((const uint8_t *)array)[index];
    case COPY_INT16:
        return ((const int16_t *)array)[index];
    case COPY_UINT16:
        return ((const uint16_t *)array)[index];
    case COPY_INT32:
        return ((const int32_t *)array)[index];
    case COPY_UINT32:
        return ((const uint32_t *)array)[index];
    case COPY_INT64:
        return (double)((const int64_t *)array)[index];
    case COPY_FLOAT64:
        return ((const double *)array)[index];
    default:
        return float_at(array, index, type);
    }
}

static double rounded_to(enum copy_type type, double value)
{
    if (kernel_type_is_integer(type) || !isfinite(value) || value == 0)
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
        if (memcmp(expected, actual, count * size) == 0)
            continue;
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

#ifdef __aarch64__
enum {
    FLUSH_TO_ZERO = 1 << 24 | 1 << 19, /* float32 and float16 */
    ALTERNATIVE_FLOAT16 = 1 << 26,
};

static void set_control_bits(uint64_t bits)
{
    uint64_t control;

    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(control | bits));
}

static void flush(void)
{
    set_control_bits(FLUSH_TO_ZERO);
}

static void use_alternative_float16(void)
{
    set_control_bits(ALTERNATIVE_FLOAT16);
}
#endif

static void flush_and_round_down(void)
{
    fesetround(FE_DOWNWARD);
#ifdef __x86_64__
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
#elif defined __aarch64__
    set_control_bits(FLUSH_TO_ZERO);
#endif
}

START_TEST(floating_point_modes_change_nothing)
{
    for (size_t i = 1; i < PAIRS; i++) {
        if (pairs[i].source == COPY_FLOAT64)
            continue;
        assert_every_value(kernels[_i], pairs[i], flush_and_round_down);
#ifdef __aarch64__
        assert_every_value(kernels[_i], pairs[i], flush);
        assert_every_value(kernels[_i], pairs[i], use_alternative_float16);
#endif
    }
}
END_TEST

enum { GUARDED_SIZE = 4 * HALVES };

/* The input touches each end of `guarded` in turn, and lies at other distances in between. */
static void assert_alignments(const struct kernel *kernel, struct pair pair, size_t count,
                              const char *guarded)
{
    size_t size = count * kernel_type_size(pair.source), out = kernel_type_size(pair.output);
    size_t room = count * out + 2UL * KERNEL_LINE;
    size_t offsets[] = {0, out, KERNEL_LINE - out, count * out % KERNEL_LINE, count % KERNEL_LINE};

    for (size_t i = 0; i < 2 * sizeof offsets / sizeof *offsets; i++) {
        size_t offset = offsets[i / 2], skew = i < 6 ? 0 : (i * 7 + count) % KERNEL_LINE;
        const char *from = i % 2 ? guarded + skew : guarded + GUARDED_SIZE - size - skew;

        memset(expected, 0x55, room);
        run(&kernel_portable, pair, expected + offset, from, count, false);
        for (int stream = 0; stream < 2; stream++) {
            memset(actual, 0x55, room);
            run(kernel, pair, actual + offset, from, count, stream);
            if (memcmp(expected, actual, room) != 0)
                ck_abort_msg("%s differs for %zu of type %d to %d at +%zu", kernel->name, count,
                             pair.source, pair.output, offset);
        }
    }
}

START_TEST(any_length_and_alignment_equals_portable)
{
    char *guarded = guarded_map(GUARDED_SIZE);
    unsigned seed = 1;

    /* No NaN, at any offset. */
    for (size_t i = 0; i < GUARDED_SIZE; i++)
        guarded[i] = (char)(rand_r(&seed) & 0xdf);
    for (size_t i = 0; i < PAIRS; i++)
        for (size_t count = 0; count < HALVES / 3; count += count < 330 ? 1 : count / 4)
            assert_alignments(kernels[_i], pairs[i], count, guarded);
}
END_TEST

/* Fills `kernels` with those that can run here, and returns how many there are. */
static int find_kernels(void)
{
    int count = 1;

#ifdef __x86_64__
    if (!kernel_is_usable(&kernel_avx2)) {
        printf("SKIPPED: this CPU can run neither the avx2 nor the avx512 kernel\n");
        fflush(stdout);
        return count;
    }
    kernels[count++] = &kernel_avx2;
    kernels[count++] = kernel_is_usable(&kernel_avx512) ? &kernel_avx512 : &kernel_avx512_stand_in;
#elif defined __aarch64__
    kernels[count++] = &kernel_neon;
#endif
    return count;
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("kernel");
    TCase *tests = tcase_create("kernel");
    int count = find_kernels();

    tcase_add_loop_test(tests, portable_rounds_to_nearest_even, 1, PAIRS);
    tcase_add_loop_test(tests, every_value_equals_portable, 1, count);
    tcase_add_loop_test(tests, floating_point_modes_change_nothing, 0, count);
    tcase_add_loop_test(tests, any_length_and_alignment_equals_portable, 1, count);
    suite_add_tcase(suite, tests);
    return suite;
}
