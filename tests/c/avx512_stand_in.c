/*
 * The AVX-512 kernel, for CPUs and emulators that lack its instructions. Its source is compiled
 * unchanged, and each AVX-512 intrinsic is replaced by what Intel's manual says that it does.
 */
#include <assert.h>
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#define VECTOR(element, count) element __attribute__((vector_size(sizeof(element) * (count))))
#define CONVERT(value, count, from, to) \
    __builtin_convertvector((VECTOR(from, count))(value), VECTOR(to, count))

union wide {
    __m512 whole;
    __m256 parts[2];
};

static __m512 widen_sixteen(__m256i value)
{
    return (union wide){.parts = {_mm256_cvtph_ps(_mm256_castsi256_si128(value)),
                                  _mm256_cvtph_ps(_mm256_extracti128_si256(value, 1))}}
        .whole;
}

static void stream_line(void *to, __m512i value)
{
    assert((uintptr_t)to % sizeof value == 0); /* the instruction faults otherwise */
    memcpy(to, &value, sizeof value);
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(value, rounding)                                       \
    _mm256_setr_m128i(_mm256_cvtps_ph((union wide){value}.parts[0], rounding), \
                      _mm256_cvtps_ph((union wide){value}.parts[1], rounding))
#define _mm512_cvtph_ps widen_sixteen
#define _mm512_cvtepu8_epi32(value) CONVERT(value, 16, uint8_t, uint32_t)
#define _mm512_cvtepu16_epi32(value) CONVERT(value, 16, uint16_t, uint32_t)
#define _mm512_cvtepi32_epi16(value) CONVERT(value, 16, uint32_t, uint16_t)
#define _mm512_cvtepi32_epi64(value) CONVERT(value, 8, int32_t, int64_t)
#define _mm512_cvtepu32_epi64(value) CONVERT(value, 8, uint32_t, uint64_t)
#define _mm512_stream_si512 stream_line
/* NOLINTEND(bugprone-reserved-identifier) */

#define kernel_avx512 kernel_avx512_stand_in
#include "client/kernels/avx512.c" /* NOLINT(bugprone-suspicious-include) */
