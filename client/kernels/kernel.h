/*
 * A kernel copies or converts one span of contiguous elements, using one instruction set. Every
 * kernel gives the same bits as the portable one, except that a NaN may become any NaN. Narrowing
 * rounds to nearest, ties to even, whatever the thread's rounding mode and flush-to-zero flags are.
 * The exception is float64, which follows them as it does in NumPy.
 */
#pragma once

#include <sys/param.h>

#include "client/kernels/copy.h"

#define KERNEL_INLINE static inline __attribute__((always_inline))

enum { KERNEL_LINE = 64 }; /* bytes in a cache line */

/* With `stream`, stores may bypass the cache, and other threads see them only after drain(). */
typedef void kernel_span(char *to, const char *from, size_t count, bool stream);

struct kernel {
    const char *name;
    /* By source type, then output type. A copy is [COPY_RAW][COPY_RAW], and counts bytes. */
    kernel_span *spans[COPY_TYPES][COPY_TYPES];
    void (*drain)(void);
};

extern const struct kernel kernel_portable, kernel_avx2, kernel_avx512, kernel_neon;

bool kernel_is_usable(const struct kernel *kernel);

/* The fastest that this CPU can run. */
const struct kernel *kernel_best(void);

KERNEL_INLINE size_t kernel_type_size(enum copy_type type)
{
    static const uint8_t sizes[COPY_TYPES] = {
        [COPY_RAW] = 1,     [COPY_FLOAT16] = 2, [COPY_BFLOAT16] = 2, [COPY_FLOAT32] = 4,
        [COPY_FLOAT64] = 8, [COPY_INT8] = 1,    [COPY_UINT8] = 1,    [COPY_INT16] = 2,
        [COPY_UINT16] = 2,  [COPY_INT32] = 4,   [COPY_UINT32] = 4,   [COPY_INT64] = 8,
    };

    return sizes[type];
}

KERNEL_INLINE bool kernel_type_is_integer(enum copy_type type)
{
    return type >= COPY_INT8;
}

KERNEL_INLINE bool kernel_type_is_signed(enum copy_type type)
{
    return type == COPY_INT8 || type == COPY_INT16 || type == COPY_INT32;
}

/* Starts to load every line that holds one of these bytes. The address may be invalid. */
KERNEL_INLINE void kernel_prefetch(const char *from, int64_t size)
{
    uintptr_t end = (uintptr_t)from + size;

    for (uintptr_t line = (uintptr_t)from & -KERNEL_LINE; line < end; line += KERNEL_LINE)
        __builtin_prefetch((const void *)line);
}

/*
 * Calls X(from, to) for each pair of types. A kernel uses it to generate all its span functions
 * from one inline function.
 */
#define KERNEL_EACH_SPAN(X)              \
    X(COPY_RAW, COPY_RAW)                \
    X(COPY_FLOAT16, COPY_BFLOAT16)       \
    X(COPY_FLOAT16, COPY_FLOAT32)        \
    X(COPY_BFLOAT16, COPY_FLOAT16)       \
    X(COPY_BFLOAT16, COPY_FLOAT32)       \
    X(COPY_FLOAT32, COPY_FLOAT16)        \
    X(COPY_FLOAT32, COPY_BFLOAT16)       \
    X(COPY_FLOAT64, COPY_FLOAT32)        \
    KERNEL_EACH_WIDENING(X, COPY_INT8)   \
    KERNEL_EACH_WIDENING(X, COPY_UINT8)  \
    KERNEL_EACH_WIDENING(X, COPY_INT16)  \
    KERNEL_EACH_WIDENING(X, COPY_UINT16) \
    X(COPY_INT32, COPY_INT64)            \
    X(COPY_UINT32, COPY_INT64)

#define KERNEL_EACH_WIDENING(X, source) \
    X(source, COPY_INT32) X(source, COPY_INT64) X(source, COPY_FLOAT32)

#define KERNEL_DEFINE_SPAN(source, output)                                                  \
    static void source##_to_##output(char *to, const char *from, size_t count, bool stream) \
    {                                                                                       \
        move_span(to, from, count, stream, source, output);                                 \
    }

#define KERNEL_LIST_SPAN(source, output) [source][output] = source##_to_##output,
