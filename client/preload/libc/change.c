/* The functions that change a file without opening it. Each is recorded, and then passed on. */
#include <fcntl.h>
#include <sys/time.h>
#include <utime.h>

#include "client/preload/libc/replace.h"
#include "client/preload/preload.h"

/* Replaces a function that changes one file. `arguments` are its parameters' names. */
#define REPLACE_CHANGE(name, kind, directory, arguments, ...) \
    REPLACE(int, name, __VA_ARGS__)                           \
    {                                                         \
        preload_note_write(directory, path, kind);            \
        return NEXT(name) arguments;                          \
    }

#define REPLACE_RENAME(name, from_directory, to_directory, arguments, ...) \
    REPLACE(int, name, __VA_ARGS__)                                        \
    {                                                                      \
        preload_note_write(from_directory, from, WRITE_NAME);              \
        preload_note_write(to_directory, to, WRITE_NAME);                  \
        return NEXT(name) arguments;                                       \
    }

typedef const char *text;

REPLACE_RENAME(rename, AT_FDCWD, AT_FDCWD, (from, to), text from, text to)
REPLACE_RENAME(renameat, from_fd, to_fd, (from_fd, from, to_fd, to), int from_fd, text from,
               int to_fd, text to)
REPLACE_RENAME(renameat2, from_fd, to_fd, (from_fd, from, to_fd, to, flags), int from_fd, text from,
               int to_fd, text to, unsigned flags)

REPLACE_CHANGE(link, WRITE_NAME, AT_FDCWD, (target, path), text target, text path)
REPLACE_CHANGE(linkat, WRITE_NAME, fd, (target_fd, target, fd, path, flags), int target_fd,
               text target, int fd, text path, int flags)
REPLACE_CHANGE(symlink, WRITE_NAME, AT_FDCWD, (target, path), text target, text path)
REPLACE_CHANGE(symlinkat, WRITE_NAME, fd, (target, fd, path), text target, int fd, text path)
REPLACE_CHANGE(unlink, WRITE_NAME, AT_FDCWD, (path), text path)
REPLACE_CHANGE(remove, WRITE_NAME, AT_FDCWD, (path), text path)

/* A directory that can be removed is empty, so no file changes. */
REPLACE(int, unlinkat, int fd, text path, int flags)
{
    if (!(flags & AT_REMOVEDIR))
        preload_note_write(fd, path, WRITE_NAME);
    return NEXT(unlinkat)(fd, path, flags);
}

REPLACE_CHANGE(truncate, WRITE_CONTENT, AT_FDCWD, (path, size), text path, off_t size)
REPLACE_CHANGE(truncate64, WRITE_CONTENT, AT_FDCWD, (path, size), text path, off_t size)
REPLACE_CHANGE(chmod, WRITE_CONTENT, AT_FDCWD, (path, mode), text path, mode_t mode)
REPLACE_CHANGE(fchmodat, WRITE_CONTENT, fd, (fd, path, mode, flags), int fd, text path, mode_t mode,
               int flags)
REPLACE_CHANGE(chown, WRITE_CONTENT, AT_FDCWD, (path, user, group), text path, uid_t user,
               gid_t group)
REPLACE_CHANGE(fchownat, WRITE_CONTENT, fd, (fd, path, user, group, flags), int fd, text path,
               uid_t user, gid_t group, int flags)
REPLACE_CHANGE(utime, WRITE_CONTENT, AT_FDCWD, (path, times), text path,
               const struct utimbuf *times)
REPLACE_CHANGE(utimes, WRITE_CONTENT, AT_FDCWD, (path, times), text path,
               const struct timeval *times)
REPLACE_CHANGE(utimensat, WRITE_CONTENT, fd, (fd, path, times, flags), int fd, text path,
               const struct timespec *times, int flags)
