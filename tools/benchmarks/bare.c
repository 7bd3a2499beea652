/* The simplest loops that could fill a batch: the yardsticks for gather. They check nothing. */
#include <immintrin.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Declares a function for ctypes, and begins its definition. */
#define EXPORT(signature)                             \
    __attribute__((visibility("default"))) signature; \
    signature

enum { VECTOR = sizeof(__m256i), BAND = 32, MOST_COLUMNS = 2048 };

/* `to` and `size` are multiples of 32. */
EXPORT(void bare_gather(char *to, const char *const *windows, size_t count, size_t size))
{
    for (size_t i = 0; i < count; i++)
        for (size_t at = 0; at < size; at += VECTOR, to += VECTOR)
            _mm256_stream_si256((void *)to, _mm256_loadu_si256((const void *)(windows[i] + at)));
    _mm_sfence();
}

/* `size` is of the output. A conversion makes at least one vector. */
typedef void bare_span(char *to, const char *from, size_t size, bool stream);

/* Makes each vector of the output from `in` bytes at `from`, which `make` calls `p`. */
#define SPAN(name, in, make)                                                       \
    static inline __m256i name(const void *p)                                      \
    {                                                                              \
        return (__m256i)(make);                                                    \
    }                                                                              \
    EXPORT(void bare_##name(char *to, const char *from, size_t size, bool stream)) \
    {                                                                              \
        convert(to, from, size, stream, in, name);                                 \
    }

static inline __attribute__((always_inline)) void convert(char *to, const char *from, size_t size,
                                                          bool stream, size_t in,
                                                          __m256i (*make)(const void *))
{
    size_t count = size / VECTOR;

    if (stream && (uintptr_t)to % VECTOR == 0)
        for (size_t i = 0; i < count; i++)
            _mm256_stream_si256((__m256i *)to + i, make(from + i * in));
    else
        for (size_t i = 0; i < count; i++)
            _mm256_storeu_si256((__m256i *)to + i, make(from + i * in));
    if (size % VECTOR)
        _mm256_storeu_si256((void *)(to + size - VECTOR), make(from + size * in / VECTOR - in));
}

static inline __m256i load(const void *p)
{
    return _mm256_loadu_si256(p);
}

static inline __m256 halves_at(const void *p, int number)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)p + number));
}

static inline __m256 singles_at(const void *p, int number)
{
    return _mm256_loadu_ps((const float *)p + 8 * number);
}

/* It takes no care of NaN. */
static inline __m256i to_bfloat16(__m256 low, __m256 high)
{
    typedef uint32_t bits __attribute__((vector_size(VECTOR)));
    bits a = (bits)low, b = (bits)high;

    a = (a + 0x7fff + (a >> 16 & 1)) >> 16;
    b = (b + 0x7fff + (b >> 16 & 1)) >> 16;
    return _mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)a, (__m256i)b), 0xd8);
}

SPAN(uint8_to_float32, 8, _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(p))))
SPAN(int16_to_float32, 16, _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(_mm_loadu_si128(p))))
SPAN(uint16_to_int64, 8, _mm256_cvtepu16_epi64(_mm_loadl_epi64(p)))
SPAN(int32_to_int64, 16, _mm256_cvtepi32_epi64(_mm_loadu_si128(p)))
SPAN(float16_to_float32, 16, halves_at(p, 0))
SPAN(float16_to_bfloat16, 32, to_bfloat16(halves_at(p, 0), halves_at(p, 1)))
SPAN(float32_to_bfloat16, 64, to_bfloat16(singles_at(p, 0), singles_at(p, 1)))
SPAN(float32_to_float16, 64,
     _mm256_setr_m128i(_mm256_cvtps_ph(singles_at(p, 0), 0), _mm256_cvtps_ph(singles_at(p, 1), 0)))
SPAN(float64_to_float32, 64,
     _mm256_setr_m128(_mm256_cvtpd_ps((__m256d)singles_at(p, 0)),
                      _mm256_cvtpd_ps((__m256d)singles_at(p, 1))))

EXPORT(void bare_copy(char *to, const char *from, size_t size, bool stream))
{
    if (stream && size >= VECTOR)
        convert(to, from, size, true, VECTOR, load);
    else
        memcpy(to, from, size);
}

/* Fourteen 64-bit words, which shape_peers.py fills. */
struct bare_batch {
    bare_span *span;
    char *out;
    bool *mask;
    const char *const *arrays; /* for each clip, one for each key */
    const int64_t *lengths;    /* of the clips */
    const int64_t *widths;     /* of the keys */
    int64_t count, length, keys;
    int64_t in, out_size; /* of an element */
    int64_t time_last, transposes, stream;
};

/* A band of rows at a time, so that each line of the source is read once. */
static void transpose(const struct bare_batch *batch, char *to, const char *from, int64_t stride)
{
    static char band[BAND * MOST_COLUMNS * sizeof(float)];
    int64_t width = batch->widths[0], row_size = width * batch->out_size;

    for (int64_t top = 0; top < batch->length; top += BAND) {
        int64_t rows = batch->length - top < BAND ? batch->length - top : BAND;

        for (int64_t column = 0; column < width; column++)
            if (batch->in == 2)
                for (int64_t row = 0; row < rows; row++)
                    memcpy(band + (row * width + column) * 2,
                           from + column * stride + (top + row) * 2, 2);
            else
                for (int64_t row = 0; row < rows; row++)
                    memcpy(band + (row * width + column) * 4,
                           from + column * stride + (top + row) * 4, 4);
        batch->span(to + top * row_size, band, rows * row_size, batch->stream);
    }
}

EXPORT(void bare_batch(const struct bare_batch *batch, const int64_t *index, const int64_t *start))
{
    int64_t length = batch->length, in = batch->in, out = batch->out_size, row_size = 0;

    for (int64_t key = 0; key < batch->keys; key++)
        row_size += batch->widths[key] * out;
    for (int64_t i = 0; i < batch->count; i++) {
        const char *const *arrays = batch->arrays + index[i] * batch->keys;
        int64_t clip = batch->lengths[index[i]];
        int64_t rows = clip - start[i] < length ? clip - start[i] : length;
        char *to = batch->out + i * length * row_size;

        memset(batch->mask + i * length, true, rows);
        if (rows < length) {
            memset(batch->mask + i * length + rows, false, length - rows);
            memset(to + rows * row_size, 0, (length - rows) * row_size);
        }
        if (batch->transposes) {
            transpose(batch, to, arrays[0] + start[i] * in, clip * in);
        } else if (batch->time_last) {
            for (int64_t column = 0; column < batch->widths[0]; column++)
                batch->span(to + column * length * out, arrays[0] + (column * clip + start[i]) * in,
                            length * out, batch->stream);
        } else if (batch->keys == 1) {
            batch->span(to, arrays[0] + start[i] * batch->widths[0] * in, rows * row_size,
                        batch->stream);
        } else {
            for (int64_t row = start[i]; row < start[i] + rows; row++)
                for (int64_t key = 0; key < batch->keys; to += batch->widths[key++] * out)
                    batch->span(to, arrays[key] + row * batch->widths[key] * in,
                                batch->widths[key] * out, batch->stream);
        }
    }
    _mm_sfence();
}
