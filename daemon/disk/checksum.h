/* XXH3, the disk tier's checksum. Each build of it gives the same value. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t checksum_of(const void *bytes, size_t size, uint64_t seed);

/* For checksum.c, on x86-64. */
uint64_t checksum_avx2(const void *bytes, size_t size, uint64_t seed);
