/* What the AVX2 and AVX-512 kernels have in common. */
#pragma once

#include <immintrin.h>

#include "client/kernels/kernel.h"

/* The instruction names its own rounding mode. */
KERNEL_INLINE bool float16_is_standard(void)
{
    return true;
}

/* Streaming stores are not ordered with later ones, such as the unlock that says "done". */
static void drain(void)
{
    _mm_sfence();
}
