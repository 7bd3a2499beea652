/*
 * The kernel in plain C, and the reference for the others. It rounds in integers, so the state of
 * the floating-point unit cannot change a result. Each conversion to a float goes through
 * float32, which holds every narrower type exactly.
 */
#include <string.h>

#include "client/kernels/kernel.h"

enum {
    FLOAT32_INFINITY = 0x7f800000,
    FLOAT16_INFINITY = 0x7c00,
    FLOAT16_NAN = 0x7e00,
    FLOAT16_LEAST_NORMAL = 0x0400,
    BFLOAT16_NAN = 0x7fc0,
    EXTRA_BITS = 23 - 10,         /* of float32's fraction, over float16's */
    EXTRA_BIAS = (127 - 15) << 23 /* of float32's exponent over float16's, shifted into position */
};

/* To nearest, ties to even. */
KERNEL_INLINE uint32_t shift_and_round(uint32_t value, uint32_t bits)
{
    return (value + (1U << (bits - 1)) - 1 + (value >> bits & 1)) >> bits;
}

KERNEL_INLINE uint32_t widen_float16(uint32_t half)
{
    uint32_t magnitude = half & 0x7fff;
    uint32_t rebiased = (magnitude << EXTRA_BITS) + EXTRA_BIAS;
    /* Exact, and never a subnormal float32. */
    float scaled = (float)(int32_t)magnitude * 0x1p-24F;
    uint32_t subnormal;

    memcpy(&subnormal, &scaled, sizeof subnormal);
    /*
     * Select with masks. A branch around the multiplication would stop the compiler from
     * vectorising the loop.
     */
    uint32_t is_subnormal = -(uint32_t)(magnitude < FLOAT16_LEAST_NORMAL);
    uint32_t is_special = -(uint32_t)(magnitude >= FLOAT16_INFINITY);

    return (half & 0x8000) << 16 | (subnormal & is_subnormal) | (rebiased & ~is_subnormal) |
           (FLOAT32_INFINITY & is_special);
}

KERNEL_INLINE uint32_t narrow_to_float16(uint32_t single)
{
    uint32_t sign = single >> 16 & 0x8000;
    uint32_t magnitude = single & 0x7fffffff;

    if (magnitude > FLOAT32_INFINITY)
        return sign | FLOAT16_NAN;
    if (magnitude >= EXTRA_BIAS + (FLOAT16_LEAST_NORMAL << EXTRA_BITS)) {
        uint32_t half = shift_and_round(magnitude - EXTRA_BIAS, EXTRA_BITS);

        return sign | (half < FLOAT16_INFINITY ? half : FLOAT16_INFINITY);
    }
    /* A subnormal counts units of 2^-24. A shift of 25 leaves nothing, even after rounding. */
    uint32_t bits = 126 - (magnitude >> 23);

    return sign | shift_and_round((magnitude & 0x7fffff) | 0x800000, bits < 25 ? bits : 25);
}

KERNEL_INLINE uint32_t narrow_to_bfloat16(uint32_t single)
{
    return (single & 0x7fffffff) > FLOAT32_INFINITY ? BFLOAT16_NAN : shift_and_round(single, 16);
}

KERNEL_INLINE int64_t load_integer(const char *from, enum copy_type type)
{
    union {
        int8_t i8;
        uint8_t u8;
        int16_t i16;
        uint16_t u16;
        int32_t i32;
        uint32_t u32;
    } value;
    size_t size = kernel_type_size(type);

    memcpy(&value, from, size);
    if (kernel_type_is_signed(type))
        return size == 1 ? value.i8 : size == 2 ? value.i16 : value.i32;
    return size == 1 ? value.u8 : size == 2 ? value.u16 : value.u32;
}

KERNEL_INLINE uint32_t bits_of(float value)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* As the bits of a float32. */
KERNEL_INLINE uint32_t load(const char *from, enum copy_type type)
{
    double wide;

    if (kernel_type_is_integer(type))
        return bits_of((float)(int32_t)load_integer(from, type));
    if (type == COPY_FLOAT64) {
        memcpy(&wide, from, sizeof wide);
        return bits_of((float)wide);
    }
    if (type == COPY_FLOAT32)
        return (uint32_t)load_integer(from, COPY_UINT32);

    uint32_t half = (uint32_t)load_integer(from, COPY_UINT16);
    return type == COPY_FLOAT16 ? widen_float16(half) : half << 16;
}

KERNEL_INLINE void store(char *to, uint32_t single, enum copy_type type)
{
    if (type == COPY_FLOAT32) {
        memcpy(to, &single, sizeof single);
        return;
    }
    uint16_t half = type == COPY_FLOAT16 ? narrow_to_float16(single) : narrow_to_bfloat16(single);

    memcpy(to, &half, sizeof half);
}

KERNEL_INLINE void move_span(char *restrict to, const char *restrict from, size_t count,
                             bool stream, enum copy_type source, enum copy_type output)
{
    if (source == COPY_RAW) {
        memcpy(to, from, count);
        return;
    }

    size_t in = kernel_type_size(source), out = kernel_type_size(output);
    for (size_t i = 0; i < count; i++)
        if (output == COPY_INT32)
            memcpy(to + i * out, &(int32_t){(int32_t)load_integer(from + i * in, source)}, out);
        else if (output == COPY_INT64)
            memcpy(to + i * out, &(int64_t){load_integer(from + i * in, source)}, out);
        else
            store(to + i * out, load(from + i * in, source), output);
}

static void drain(void)
{
}

KERNEL_EACH_SPAN(KERNEL_DEFINE_SPAN)

const struct kernel kernel_portable = {"portable", {KERNEL_EACH_SPAN(KERNEL_LIST_SPAN)}, drain};
