/* The simplest loop that could fill a batch with streaming stores: the yardstick for gather. */
#include <immintrin.h>
#include <stddef.h>

/* `to` and `size` are multiples of 32. */
__attribute__((visibility("default"))) void bare_gather(char *to, const char *const *windows,
                                                        size_t count, size_t size);

void bare_gather(char *to, const char *const *windows, size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++)
        for (size_t at = 0; at < size; at += sizeof(__m256i), to += sizeof(__m256i))
            _mm256_stream_si256((void *)to, _mm256_loadu_si256((const void *)(windows[i] + at)));
    _mm_sfence();
}
