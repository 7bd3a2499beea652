/*
 * A kernel copies or converts one span of contiguous elements, using one instruction set. Every
 * kernel gives the same bits as the portable one, except that a NaN may become any NaN. Narrowing
 * rounds to nearest, ties to even, whatever the thread's rounding mode and flush-to-zero flags are.
 */
#pragma once

#include "client/kernels/copy.h"

enum {
    KERNEL_TYPES = COPY_FLOAT32 + 1,
    KERNEL_LINE = 64, /* bytes in a cache line */
};

/* With `stream`, stores may bypass the cache, and other threads see them only after drain(). */
typedef void kernel_span(char *to, const char *from, size_t count, bool stream);

struct kernel {
    const char *name;
    /* By source type, then output type. A copy is [COPY_RAW][COPY_RAW], and counts bytes. */
    kernel_span *spans[KERNEL_TYPES][KERNEL_TYPES];
    void (*drain)(void);
};

extern const struct kernel kernel_portable, kernel_avx2, kernel_avx512;

bool kernel_is_usable(const struct kernel *kernel);

/* The fastest that this CPU can run. */
const struct kernel *kernel_best(void);

static inline size_t kernel_type_size(enum copy_type type)
{
    return type == COPY_RAW ? 1 : type == COPY_FLOAT32 ? 4 : 2;
}

/*
 * Calls X(from, to) for each pair of types. A kernel uses it to generate all its span functions
 * from one inline function.
 */
#define KERNEL_EACH_SPAN(X)        \
    X(COPY_RAW, COPY_RAW)          \
    X(COPY_FLOAT16, COPY_BFLOAT16) \
    X(COPY_FLOAT16, COPY_FLOAT32)  \
    X(COPY_BFLOAT16, COPY_FLOAT16) \
    X(COPY_BFLOAT16, COPY_FLOAT32) \
    X(COPY_FLOAT32, COPY_FLOAT16)  \
    X(COPY_FLOAT32, COPY_BFLOAT16)

#define KERNEL_DEFINE_SPAN(source, output)                                                  \
    static void source##_to_##output(char *to, const char *from, size_t count, bool stream) \
    {                                                                                       \
        move_span(to, from, count, stream, source, output);                                 \
    }

#define KERNEL_LIST_SPAN(source, output) [source][output] = source##_to_##output,

#define KERNEL_INLINE static inline __attribute__((always_inline))
