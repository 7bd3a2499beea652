/* The vector kernel on NEON, which every 64-bit Arm CPU has. */
#include <arm_neon.h>
#include <string.h>

#include "client/kernels/kernel.h"

typedef uint32_t singles __attribute__((vector_size(16)));
typedef uint16_t halves __attribute__((vector_size(8)));

/*
 * The conversions follow the thread's control register. They give IEEE results unless it selects
 * another rounding mode, or Arm's alternative format for float16.
 */
KERNEL_INLINE bool float16_is_standard(void)
{
    enum { ROUNDING_MODE = 3 << 22, ALTERNATIVE_FORMAT = 1 << 26 };
    uint64_t control;

    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return !(control & (ROUNDING_MODE | ALTERNATIVE_FORMAT));
}

KERNEL_INLINE singles widen_float16(halves value)
{
    return (singles)vcvt_f32_f16((float16x4_t)value);
}

KERNEL_INLINE halves narrow_to_float16(singles value)
{
    return (halves)vcvt_f16_f32((float32x4_t)value);
}

KERNEL_INLINE singles load_bytes(const char *from)
{
    uint32_t four;

    memcpy(&four, from, sizeof four);
    return (singles)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(four))));
}

KERNEL_INLINE singles widen_integers(halves value)
{
    return (singles)vmovl_u16((uint16x4_t)value);
}

KERNEL_INLINE halves narrow_integers(singles value)
{
    return (halves)vmovn_u32((uint32x4_t)value);
}

KERNEL_INLINE singles widen_to_int64(halves value, bool is_signed)
{
    return is_signed ? (singles)vmovl_s32((int32x2_t)value) : (singles)vmovl_u32((uint32x2_t)value);
}

/* Arm's server cores stop allocating cache lines by themselves when whole lines are written. */
KERNEL_INLINE void stream_singles(void *to, singles value)
{
    memcpy(to, &value, sizeof value);
}

KERNEL_INLINE void stream_halves(void *to, halves value)
{
    memcpy(to, &value, sizeof value);
}

static void drain(void)
{
}

#include "client/kernels/vector.h"

const struct kernel kernel_neon = {"neon", {KERNEL_EACH_SPAN(KERNEL_LIST_SPAN)}, drain};
