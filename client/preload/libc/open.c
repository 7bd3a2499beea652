/* The functions that open a file. Those named __open*_2 are what _FORTIFY_SOURCE calls. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/preload/libc/replace.h"
#include "client/preload/serve.h"

/* The result of an open of `path` with `flags`. `original` is evaluated if it is not served. */
#define OPEN(directory, original)                                                \
    ({                                                                           \
        int fd = serve_open(directory, path, flags);                             \
        fd >= 0 ? fd : serve_opened_at_source(original, directory, path, flags); \
    })

/* The argument after `flags`, which is there only if a file may be created. */
#define MODE()                                                                              \
    ({                                                                                      \
        va_list rest;                                                                       \
        va_start(rest, flags);                                                              \
        mode_t mode =                                                                       \
            flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0; \
        va_end(rest);                                                                       \
        mode;                                                                               \
    })

/* The flags that fopen() would open with. */
static int flags_of(const char *mode)
{
    size_t length = strcspn(mode, ",");
    int access = *mode == 'r' ? O_RDONLY : O_WRONLY;

    return (memchr(mode, '+', length) ? O_RDWR : access) |
           (memchr(mode, 'e', length) ? O_CLOEXEC : 0);
}

static FILE *stream_opened_at_source(FILE *stream, const char *path, int flags)
{
    serve_opened_at_source(stream ? fileno(stream) : -1, AT_FDCWD, path, flags);
    return stream;
}

static FILE *open_stream(FILE *original(const char *, const char *), const char *path,
                         const char *mode)
{
    int flags = flags_of(mode);
    int fd = -1;

    if (strchr(mode, ',')) /* fdopen() ignores ",ccs=" */
        serve_decline_open(AT_FDCWD, path, flags);
    else
        fd = serve_open(AT_FDCWD, path, flags);

    FILE *stream = fd < 0 ? NULL : fdopen(fd, mode);
    if (stream)
        return stream;
    if (fd >= 0)
        close(fd);
    return stream_opened_at_source(original(path, mode), path, flags);
}

#define REPLACE_OPENS(bits)                                                                   \
    REPLACE(int, open##bits, const char *path, int flags, ...)                                \
    {                                                                                         \
        return OPEN(AT_FDCWD, NEXT(open##bits)(path, flags, MODE()));                         \
    }                                                                                         \
    REPLACE(int, openat##bits, int directory, const char *path, int flags, ...)               \
    {                                                                                         \
        return OPEN(directory, NEXT(openat##bits)(directory, path, flags, MODE()));           \
    }                                                                                         \
    REPLACE(int, __open##bits##_2, const char *path, int flags)                               \
    {                                                                                         \
        return OPEN(AT_FDCWD, NEXT(__open##bits##_2)(path, flags));                           \
    }                                                                                         \
    REPLACE(int, __openat##bits##_2, int directory, const char *path, int flags)              \
    {                                                                                         \
        return OPEN(directory, NEXT(__openat##bits##_2)(directory, path, flags));             \
    }                                                                                         \
    REPLACE(int, creat##bits, const char *path, mode_t mode)                                  \
    {                                                                                         \
        int flags = O_WRONLY | O_CREAT | O_TRUNC;                                             \
        return OPEN(AT_FDCWD, NEXT(creat##bits)(path, mode));                                 \
    }                                                                                         \
    REPLACE(FILE *, fopen##bits, const char *path, const char *mode)                          \
    {                                                                                         \
        return open_stream(NEXT(fopen##bits), path, mode);                                    \
    }                                                                                         \
    REPLACE(FILE *, freopen##bits, const char *path, const char *mode, FILE *stream)          \
    {                                                                                         \
        int flags = flags_of(mode);                                                           \
        serve_decline_open(AT_FDCWD, path, flags);                                            \
        return stream_opened_at_source(NEXT(freopen##bits)(path, mode, stream), path, flags); \
    }

REPLACE_OPENS()
REPLACE_OPENS(64)
