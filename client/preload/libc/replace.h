/* How a function of libc is replaced, and how the replacement calls the original. */
#pragma once

#include <dlfcn.h>
#include <stddef.h>

/*
 * Starts the definition of the exported function `name`. In C it is `replaced_name`, because libc's
 * headers promise the compiler that a path is never NULL, and programs do pass NULL.
 */
#define EXPORT(type, name, ...)                                                              \
    __attribute__((visibility("default"))) type replaced_##name(__VA_ARGS__) __asm__(#name); \
    type replaced_##name(__VA_ARGS__)

/*
 * Like EXPORT(). In the body, NEXT(name) is the definition that this one hides: libc's, or that of
 * another preloaded library. dlsym() is not async-signal-safe, so a constructor calls it. Only a
 * call from an earlier library's constructor finds the pointer unset.
 */
#define REPLACE(type, name, ...)                                     \
    static type (*next_##name)(__VA_ARGS__);                         \
    __attribute__((constructor(101))) static void find_##name(void)  \
    {                                                                \
        next_##name = (type(*)(__VA_ARGS__))dlsym(RTLD_NEXT, #name); \
    }                                                                \
    EXPORT(type, name, __VA_ARGS__)

#define NEXT(name) (next_##name ? next_##name : (find_##name(), next_##name))

_Static_assert(sizeof(long) == 8, "each function and its twin that ends in 64 take the same types");
