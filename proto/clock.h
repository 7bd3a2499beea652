/* Time, in the two senses that we need. Neither is a system call on Linux. */
#pragma once

#include <stdint.h>
#include <time.h>

/* Seconds that never step back. */
static inline double clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Nanoseconds since 1970, to compare with a file's times or to outlive a restart. */
static inline int64_t clock_wall_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}
