/*
 * A block is N vectors of N elements. Interleaving its first half with its second, log2(N) times,
 * transposes it. With 16-byte vectors each step is one instruction on every x86-64 and Arm CPU, and
 * that is already faster than memory, so all kernels share this code.
 */
#include "client/kernels/transpose.h"

#include <string.h>

#include "client/kernels/kernel.h"

enum { VECTOR = 16 };

typedef uint8_t vector __attribute__((vector_size(VECTOR)));
typedef uint16_t of_2_bytes __attribute__((vector_size(VECTOR)));
typedef uint32_t of_4_bytes __attribute__((vector_size(VECTOR)));
typedef uint64_t of_8_bytes __attribute__((vector_size(VECTOR)));

#ifdef __clang__
#define SHUFFLE(type, a, b, ...) (vector) __builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) \
    (vector) __builtin_shuffle((type)(a), (type)(b), (type){__VA_ARGS__})
#endif

/* Writes two vectors: a[0], b[0], a[1], b[1] and so on. */
KERNEL_INLINE void interleave(vector *to, vector a, vector b, int size)
{
    if (size == 1) {
        to[0] = SHUFFLE(vector, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        to[1] = SHUFFLE(vector, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    } else if (size == 2) {
        to[0] = SHUFFLE(of_2_bytes, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
        to[1] = SHUFFLE(of_2_bytes, a, b, 4, 12, 5, 13, 6, 14, 7, 15);
    } else if (size == 4) {
        to[0] = SHUFFLE(of_4_bytes, a, b, 0, 4, 1, 5);
        to[1] = SHUFFLE(of_4_bytes, a, b, 2, 6, 3, 7);
    } else {
        to[0] = SHUFFLE(of_8_bytes, a, b, 0, 2);
        to[1] = SHUFFLE(of_8_bytes, a, b, 1, 3);
    }
}

/* Every loop is unrolled, so that the block stays in registers. */
KERNEL_INLINE void move_block(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                              int size)
{
    const int side = VECTOR / size, steps = __builtin_ctz(side);
    vector stages[5][VECTOR];

#pragma GCC unroll 16
    for (int i = 0; i < side; i++)
        memcpy(&stages[0][i], from + i * from_stride, VECTOR);
#pragma GCC unroll 4
    for (int step = 0; step < steps; step++)
#pragma GCC unroll 8
        for (int i = 0; i < side / 2; i++)
            interleave(&stages[step + 1][2 * i], stages[step][i], stages[step][i + side / 2], size);
#pragma GCC unroll 16
    for (int i = 0; i < side; i++)
        memcpy(to + i * to_stride, &stages[steps][i], VECTOR);
}

/* In each direction, the last block overlaps the one before it. */
KERNEL_INLINE bool move_blocks(struct transpose matrix, int size)
{
    const int side = VECTOR / size;

    if (matrix.rows < side || matrix.columns < side)
        return false;
    for (int64_t column = 0, fetched = 0; column < matrix.columns; column += side) {
        int64_t left = MIN(column, matrix.columns - side);
        const char *from = matrix.from + left * matrix.from_stride;

        for (; fetched < MIN(column + TRANSPOSE_AHEAD, matrix.columns); fetched++)
            kernel_prefetch(matrix.from + fetched * matrix.from_stride, matrix.rows * size);
        for (int64_t row = 0; row < matrix.rows; row += side) {
            int64_t top = MIN(row, matrix.rows - side);

            move_block(matrix.to + top * matrix.to_stride + left * size, matrix.to_stride,
                       from + top * size, matrix.from_stride, size);
        }
    }
    return true;
}

bool transpose_run(const struct transpose *matrix, size_t item_size)
{
    switch (item_size) {
    case 1:
        return move_blocks(*matrix, 1);
    case 2:
        return move_blocks(*matrix, 2);
    case 4:
        return move_blocks(*matrix, 4);
    case 8:
        return move_blocks(*matrix, 8);
    default:
        return false;
    }
}
