/*
 * Bookkeeping memory. When the kernel refuses a few hundred bytes nothing useful can follow, so
 * these say so and end the daemon: clients keep their views, and a restart finds the segments.
 * Memory whose size a file or a client chooses comes from malloc(), and its failure is -ENOMEM.
 */
#pragma once

#include <stddef.h>

/* Returns `pointer`, the result of any allocation, unless it is NULL. */
__attribute__((returns_nonnull)) void *alloc_check(void *pointer);

__attribute__((returns_nonnull)) void *alloc_zeroed(size_t count, size_t size);
__attribute__((returns_nonnull)) char *alloc_string(const char *text);
__attribute__((returns_nonnull, format(printf, 1, 2))) char *alloc_printf(const char *format, ...);

/* Returns `array` with room for item number `count`. It doubles, so only `count` need be kept. */
__attribute__((returns_nonnull)) void *alloc_grow(void *array, size_t count, size_t size);

#define alloc_one(type) ((type *)alloc_zeroed(1, sizeof(type)))
