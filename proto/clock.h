/* The monotonic clock and the wall clock. On Linux, reading them needs no system call. */
#pragma once

#include <stdint.h>
#include <time.h>

/* Seconds on the monotonic clock. */
static inline double clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/*
 * Nanoseconds since 1970. Use it to compare with a file's times, or to store a time across a
 * restart.
 */
static inline int64_t clock_wall_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}
