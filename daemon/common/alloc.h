/*
 * Allocation for small bookkeeping structures. If the kernel refuses a few hundred bytes, the
 * program cannot do useful work, so these functions print a message and exit. Clients keep their
 * views, and the next daemon takes over the segments.
 *
 * If a file or a client chooses the size, use malloc() instead, and fail that request with -ENOMEM.
 */
#pragma once

#include <stddef.h>

/* Returns `pointer`, the result of any allocation. Exits if it is NULL. */
__attribute__((returns_nonnull)) void *alloc_check(void *pointer);

__attribute__((returns_nonnull)) void *alloc_zeroed(size_t count, size_t size);
__attribute__((returns_nonnull)) char *alloc_string(const char *text);
__attribute__((returns_nonnull, format(printf, 1, 2))) char *alloc_printf(const char *format, ...);

/*
 * Returns `array` with space for the item at index `count`. The capacity doubles each time, so it
 * follows from `count`, and the caller need not store it.
 */
__attribute__((returns_nonnull)) void *alloc_grow(void *array, size_t count, size_t size);

#define alloc_one(type) ((type *)alloc_zeroed(1, sizeof(type)))
