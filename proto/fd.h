/* An open file's name in /proc. */
#pragma once

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

struct fd_path {
    char text[sizeof "/proc/thread-self/fd/4294967295"];
};

/*
 * /proc/self/fd would be empty once the main thread has exited. snprintf() is not used, because it
 * is not async-signal-safe.
 */
static inline struct fd_path fd_path(int fd)
{
    struct fd_path path;
    char *at = stpcpy(path.text, "/proc/thread-self/fd/");

    for (unsigned power = 1000000000; power; power /= 10)
        if ((unsigned)fd >= power || power == 1)
            *at++ = (char)('0' + (unsigned)fd / power % 10);
    *at = '\0';
    return path;
}

/*
 * The name of a memfd, or the last name in a file's path, or NULL. The result is in `buffer`. It is
 * async-signal-safe.
 */
static inline const char *fd_name(int fd, char buffer[PATH_MAX])
{
    static const char MEMFD[] = "memfd:";
    static const char DELETED[] = " (deleted)";
    ssize_t length = readlink(fd_path(fd).text, buffer, PATH_MAX - 1);

    if (length < 0)
        return NULL;
    buffer[length] = '\0';

    char *name = strrchr(buffer, '/');
    if (!name++)
        return NULL;

    char *suffix = strstr(name, DELETED);
    if (suffix)
        *suffix = '\0';
    return strncmp(name, MEMFD, strlen(MEMFD)) ? name : name + strlen(MEMFD);
}

/* Opens the same file again, read-only. Unlike dup(), that gives it an offset of its own. */
static inline int fd_reopen(int fd)
{
    return open(fd_path(fd).text, O_RDONLY | O_CLOEXEC);
}
