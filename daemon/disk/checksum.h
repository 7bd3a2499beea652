/* XXH3, the disk tier's checksum. The portable code and the AVX2 code give the same value. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t checksum_of(const void *bytes, size_t size, uint64_t seed);

/* For checksum.c, on x86-64. */
uint64_t checksum_avx2(const void *bytes, size_t size, uint64_t seed);
