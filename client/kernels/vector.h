/*
 * The body of a vector kernel, for any width. The file that includes it first defines:
 *
 *   singles, halves   vectors of as many uint32_t and uint16_t
 *   widen_float16(), narrow_to_float16()   used only if float16_is_standard()
 *   load_bytes(), widen_integers(), narrow_integers()   between unsigned integers and singles
 *   widen_to_int64()   of the 32-bit integers in half a vector
 *   stream_singles(), stream_halves()   aligned stores that bypass the cache
 *
 * A streaming store saves reading the output's line before it is overwritten, a third of a copy's
 * memory traffic. That pays only for whole lines, so the ends of a span take ordinary stores.
 */
#pragma once

#include <string.h>

#include "client/kernels/kernel.h"

enum {
    LANES = sizeof(singles) / sizeof(uint32_t),
    PARTS = 4,

    /* In bytes. */
    LEAST_STREAMED = 1024, /* of output, unless it is whole lines */
    LEAST_SPLIT = 8192,    /* of input, to be read in parts */
    READ_AHEAD = 512,
};

typedef int32_t signed_singles __attribute__((vector_size(sizeof(singles))));
typedef float floats __attribute__((vector_size(sizeof(singles))));
typedef double doubles __attribute__((vector_size(2 * sizeof(singles))));

KERNEL_INLINE halves narrow_to_bfloat16(singles value)
{
    /* NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself */
    singles is_nan = (singles)((floats)value != (floats)value);
    singles rounded = (value + 0x7fff + (value >> 16 & 1)) >> 16;

    return narrow_integers((rounded & ~is_nan) | (0x7fc0 & is_nan));
}

/* Gives 32-bit integers for an integer type, and float32 for a float. */
KERNEL_INLINE singles load(const char *from, enum copy_type type)
{
    size_t size = kernel_type_size(type);
    singles wide;
    halves narrow;
    doubles widest;

    if (type == COPY_RAW || size == 4) {
        memcpy(&wide, from, sizeof wide);
        return wide;
    }
    if (type == COPY_FLOAT64) {
        memcpy(&widest, from, sizeof widest);
        return (singles) __builtin_convertvector(widest, floats);
    }
    if (size == 1) {
        wide = load_bytes(from);
    } else {
        memcpy(&narrow, from, sizeof narrow);
        wide = type == COPY_FLOAT16 ? widen_float16(narrow) : widen_integers(narrow);
    }

    int spare_bits = 32 - 8 * (int)size;
    if (kernel_type_is_signed(type))
        return (singles)((signed_singles)(wide << spare_bits) >> spare_bits);
    return type == COPY_BFLOAT16 ? wide << spare_bits : wide;
}

KERNEL_INLINE void store_singles(char *to, singles value, bool stream)
{
    if (stream)
        stream_singles(to, value);
    else
        memcpy(to, &value, sizeof value);
}

KERNEL_INLINE void store_halves(char *to, halves value, bool stream)
{
    if (stream)
        stream_halves(to, value);
    else
        memcpy(to, &value, sizeof value);
}

/* Converts LANES elements, or copies one vector. */
KERNEL_INLINE void move_vector(char *to, const char *from, bool stream, enum copy_type source,
                               enum copy_type output)
{
    union {
        singles whole;
        halves parts[2];
    } value = {load(from, source)};
    bool is_signed = kernel_type_is_signed(source);

    if (kernel_type_is_integer(source) && !kernel_type_is_integer(output))
        value.whole = (singles) __builtin_convertvector((signed_singles)value.whole, floats);
    if (output == COPY_FLOAT16) {
        store_halves(to, narrow_to_float16(value.whole), stream);
    } else if (output == COPY_BFLOAT16) {
        store_halves(to, narrow_to_bfloat16(value.whole), stream);
    } else if (output == COPY_INT64) {
        store_singles(to, widen_to_int64(value.parts[0], is_signed), stream);
        store_singles(to + sizeof value, widen_to_int64(value.parts[1], is_signed), stream);
    } else {
        store_singles(to, value.whole, stream);
    }
}

KERNEL_INLINE void move_cached(char *to, const char *from, size_t count, enum copy_type source,
                               enum copy_type output)
{
    size_t in = kernel_type_size(source), out = kernel_type_size(output);

    if (source == COPY_RAW) {
        memcpy(to, from, count);
    } else if (count < LANES) {
        kernel_portable.spans[source][output](to, from, count, false);
    } else {
        size_t last = count - LANES; /* the last vector overlaps the one before it */

        for (size_t i = 0; i < last; i += LANES)
            move_vector(to + i * out, from + i * in, false, source, output);
        move_vector(to + last * out, from + last * in, false, source, output);
    }
}

/* A step is the fewest whole lines of output that are also whole vectors. */
KERNEL_INLINE size_t elements_per_step(enum copy_type output)
{
    size_t per_line = KERNEL_LINE / kernel_type_size(output);

    return per_line > LANES ? per_line : LANES;
}

KERNEL_INLINE void stream_step(char *to, const char *from, enum copy_type source,
                               enum copy_type output)
{
    size_t in = kernel_type_size(source), out = kernel_type_size(output);
    size_t per_vector = source == COPY_RAW ? sizeof(singles) : LANES;
    size_t count = elements_per_step(output);

#pragma GCC unroll 4
    for (size_t i = 0; i < count; i += per_vector)
        move_vector(to + i * out, from + i * in, true, source, output);
}

/*
 * Several parts of a long span are read at once, for the reason that lanes.h gives. A conversion to
 * a wider type is limited by its stores instead, and those are fastest in order.
 */
KERNEL_INLINE void stream_steps(char *to, const char *from, size_t steps, enum copy_type source,
                                enum copy_type output)
{
    size_t in = elements_per_step(output) * kernel_type_size(source);
    size_t out = elements_per_step(output) * kernel_type_size(output);
    size_t part = in >= out && steps * in >= LEAST_SPLIT ? steps / PARTS : 0;

    for (size_t i = 0; i < part; i++)
#pragma GCC unroll 4
        for (size_t number = 0; number < PARTS; number++) {
            size_t step = number * part + i;

            __builtin_prefetch(from + step * in + READ_AHEAD);
            stream_step(to + step * out, from + step * in, source, output);
        }
    for (size_t step = part * PARTS; step < steps; step++)
        stream_step(to + step * out, from + step * in, source, output);
}

KERNEL_INLINE void move_span(char *to, const char *from, size_t count, bool stream,
                             enum copy_type source, enum copy_type output)
{
    size_t in = kernel_type_size(source), out = kernel_type_size(output);
    bool is_whole_lines = ((uintptr_t)to | count * out) % KERNEL_LINE == 0;
    size_t done = 0;

    if ((source == COPY_FLOAT16 || output == COPY_FLOAT16) && !float16_is_standard()) {
        kernel_portable.spans[source][output](to, from, count, false);
        return;
    }
    if (stream && (uintptr_t)to % out == 0 && (is_whole_lines || count * out >= LEAST_STREAMED)) {
        done = -(uintptr_t)to % KERNEL_LINE / out;
        if (done)
            move_cached(to, from, done, source, output);

        size_t steps = (count - done) / elements_per_step(output);
        stream_steps(to + done * out, from + done * in, steps, source, output);
        done += steps * elements_per_step(output);
    }
    if (done < count)
        move_cached(to + done * out, from + done * in, count - done, source, output);
}

KERNEL_EACH_SPAN(KERNEL_DEFINE_SPAN)
