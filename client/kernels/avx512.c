/* The vector kernel on AVX-512F, where one store fills a cache line. */
#include "client/kernels/x86.h"

typedef uint32_t singles __attribute__((vector_size(64)));
typedef uint16_t halves __attribute__((vector_size(32)));

KERNEL_INLINE singles widen_float16(halves value)
{
    return (singles)_mm512_cvtph_ps((__m256i)value);
}

KERNEL_INLINE halves narrow_to_float16(singles value)
{
    return (halves)_mm512_cvtps_ph((__m512)value, _MM_FROUND_TO_NEAREST_INT);
}

KERNEL_INLINE singles load_bytes(const char *from)
{
    return (singles)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
}

KERNEL_INLINE singles widen_integers(halves value)
{
    return (singles)_mm512_cvtepu16_epi32((__m256i)value);
}

KERNEL_INLINE halves narrow_integers(singles value)
{
    return (halves)_mm512_cvtepi32_epi16((__m512i)value);
}

KERNEL_INLINE singles widen_to_int64(halves value, bool is_signed)
{
    return is_signed ? (singles)_mm512_cvtepi32_epi64((__m256i)value)
                     : (singles)_mm512_cvtepu32_epi64((__m256i)value);
}

KERNEL_INLINE void stream_singles(void *to, singles value)
{
    _mm512_stream_si512(to, (__m512i)value);
}

KERNEL_INLINE void stream_halves(void *to, halves value)
{
    _mm256_stream_si256(to, (__m256i)value);
}

#include "client/kernels/vector.h"

const struct kernel kernel_avx512 = {"avx512", {KERNEL_EACH_SPAN(KERNEL_LIST_SPAN)}, drain};
