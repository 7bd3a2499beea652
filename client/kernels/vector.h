/*
 * The body of a vector kernel, for any width. The file that includes it first defines:
 *
 *   singles, halves   vectors of as many uint32_t and uint16_t
 *   widen_float16(), narrow_to_float16(), widen_integers(), narrow_integers()
 *   stream_singles(), stream_halves()   aligned stores that bypass the cache
 *
 * A streaming store saves reading the output's line before it is overwritten, a third of a copy's
 * memory traffic. That pays only for whole lines, so the ends of a span take ordinary stores.
 */
#pragma once

#include <immintrin.h>
#include <string.h>

#include "client/kernels/kernel.h"

enum {
    LANES = sizeof(singles) / sizeof(uint32_t),
    LEAST_STREAMED = 4 * KERNEL_LINE,
    STREAMS = 4,
    LEAST_STREAM_LINES = 64, /* lines */
};

KERNEL_INLINE halves narrow_to_bfloat16(singles value)
{
    typedef int32_t signed_singles __attribute__((vector_size(sizeof(singles))));
    singles is_nan = (singles)((signed_singles)(value & 0x7fffffff) > 0x7f800000);
    singles rounded = (value + 0x7fff + (value >> 16 & 1)) >> 16;

    return narrow_integers((rounded & ~is_nan) | (0x7fc0 & is_nan));
}

KERNEL_INLINE singles load(const char *from, enum copy_type type)
{
    singles wide;
    halves narrow;

    if (type == COPY_RAW || type == COPY_FLOAT32) {
        memcpy(&wide, from, sizeof wide);
        return wide;
    }
    memcpy(&narrow, from, sizeof narrow);
    return type == COPY_FLOAT16 ? widen_float16(narrow) : widen_integers(narrow) << 16;
}

KERNEL_INLINE void store(char *to, singles wide, enum copy_type type, bool stream)
{
    if (type == COPY_RAW || type == COPY_FLOAT32) {
        if (stream)
            stream_singles(to, wide);
        else
            memcpy(to, &wide, sizeof wide);
        return;
    }
    halves narrow = type == COPY_FLOAT16 ? narrow_to_float16(wide) : narrow_to_bfloat16(wide);

    if (stream)
        stream_halves(to, narrow);
    else
        memcpy(to, &narrow, sizeof narrow);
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
            store(to + i * out, load(from + i * in, source), output, false);
        store(to + last * out, load(from + last * in, source), output, false);
    }
}

KERNEL_INLINE void stream_line(char *to, const char *from, enum copy_type source,
                               enum copy_type output)
{
    size_t in = kernel_type_size(source), out = kernel_type_size(output);
    size_t step = source == COPY_RAW ? sizeof(singles) : LANES;
    size_t count = KERNEL_LINE / out;

#pragma GCC unroll 4
    for (size_t i = 0; i < count; i += step)
        store(to + i * out, load(from + i * in, source), output, true);
}

/*
 * The speed of one core is limited by how many reads it has in flight, and the hardware prefetches
 * only a short distance ahead of each sequential stream. Reading several parts of the span at once
 * is faster than using prefetch instructions. A conversion to a wider type is limited by its stores
 * instead, and those are fastest in order.
 */
KERNEL_INLINE void stream_lines(char *to, const char *from, size_t lines, enum copy_type source,
                                enum copy_type output)
{
    size_t in = KERNEL_LINE / kernel_type_size(output) * kernel_type_size(source);
    size_t part = in >= KERNEL_LINE && lines / STREAMS >= LEAST_STREAM_LINES ? lines / STREAMS : 0;

    for (size_t i = 0; i < part; i++)
#pragma GCC unroll 4
        for (size_t stream = 0; stream < STREAMS; stream++) {
            size_t line = stream * part + i;

            stream_line(to + line * KERNEL_LINE, from + line * in, source, output);
        }
    for (size_t line = part * STREAMS; line < lines; line++)
        stream_line(to + line * KERNEL_LINE, from + line * in, source, output);
}

KERNEL_INLINE void move_span(char *to, const char *from, size_t count, bool stream,
                             enum copy_type source, enum copy_type output)
{
    size_t in = kernel_type_size(source), out = kernel_type_size(output);
    size_t per_line = KERNEL_LINE / out;
    size_t done = 0;

    if (stream && count * out >= LEAST_STREAMED && (uintptr_t)to % out == 0) {
        done = -(uintptr_t)to % KERNEL_LINE / out;
        if (done)
            move_cached(to, from, done, source, output);
        size_t lines = (count - done) / per_line;

        stream_lines(to + done * out, from + done * in, lines, source, output);
        done += lines * per_line;
    }
    if (done < count)
        move_cached(to + done * out, from + done * in, count - done, source, output);
}

/* Streaming stores are not ordered with later ones, such as the unlock that says "done". */
static void drain(void)
{
    _mm_sfence();
}

KERNEL_EACH_SPAN(KERNEL_DEFINE_SPAN)
