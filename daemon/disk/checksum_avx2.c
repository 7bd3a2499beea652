/* xxHash chooses its vector instructions at compile time, so this file is compiled with AVX2. */
#include "daemon/disk/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t checksum_avx2(const void *bytes, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes, size, seed);
}
