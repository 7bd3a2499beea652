#include "daemon/common/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

void *alloc_check(void *pointer)
{
    if (!pointer) {
        fputs("featurecached: out of memory\n", stderr);
        _exit(EX_OSERR);
    }
    return pointer;
}

void *alloc_zeroed(size_t count, size_t size)
{
    return alloc_check(calloc(count ? count : 1, size));
}

char *alloc_string(const char *text)
{
    return alloc_check(strdup(text));
}

char *alloc_printf(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return alloc_check(length < 0 ? NULL : text);
}

void *alloc_grow(void *array, size_t count, size_t size)
{
    if (count & (count - 1))
        return array;
    return alloc_check(reallocarray(array, count ? 2 * count : 1, size));
}
