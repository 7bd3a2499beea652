/* The vector kernel on AVX2 and F16C. */
#include "client/kernels/x86.h"

typedef uint32_t singles __attribute__((vector_size(32)));
typedef uint16_t halves __attribute__((vector_size(16)));

KERNEL_INLINE singles widen_float16(halves value)
{
    return (singles)_mm256_cvtph_ps((__m128i)value);
}

KERNEL_INLINE halves narrow_to_float16(singles value)
{
    return (halves)_mm256_cvtps_ph((__m256)value, _MM_FROUND_TO_NEAREST_INT);
}

KERNEL_INLINE singles load_bytes(const char *from)
{
    return (singles)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from));
}

KERNEL_INLINE singles widen_integers(halves value)
{
    return (singles)_mm256_cvtepu16_epi32((__m128i)value);
}

KERNEL_INLINE halves narrow_integers(singles value)
{
    return (halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)value),
                                    _mm256_extracti128_si256((__m256i)value, 1));
}

KERNEL_INLINE singles widen_to_int64(halves value, bool is_signed)
{
    return is_signed ? (singles)_mm256_cvtepi32_epi64((__m128i)value)
                     : (singles)_mm256_cvtepu32_epi64((__m128i)value);
}

KERNEL_INLINE void stream_singles(void *to, singles value)
{
    _mm256_stream_si256(to, (__m256i)value);
}

KERNEL_INLINE void stream_halves(void *to, halves value)
{
    _mm_stream_si128(to, (__m128i)value);
}

#include "client/kernels/vector.h"

const struct kernel kernel_avx2 = {"avx2", {KERNEL_EACH_SPAN(KERNEL_LIST_SPAN)}, drain};
