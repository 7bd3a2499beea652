#include "client/kernels/kernel.h"

#ifdef __x86_64__

bool kernel_is_usable(const struct kernel *kernel)
{
    /* These checks include whether the OS saves the registers. Every CPU with AVX2 has F16C. */
    if (kernel == &kernel_avx512)
        return __builtin_cpu_supports("avx512f");
    return kernel != &kernel_avx2 || __builtin_cpu_supports("avx2");
}

const struct kernel *kernel_best(void)
{
    if (kernel_is_usable(&kernel_avx512))
        return &kernel_avx512;
    return kernel_is_usable(&kernel_avx2) ? &kernel_avx2 : &kernel_portable;
}

#else

bool kernel_is_usable(const struct kernel *kernel)
{
    return true;
}

const struct kernel *kernel_best(void)
{
#ifdef __aarch64__
    return &kernel_neon;
#else
    return &kernel_portable;
#endif
}

#endif
