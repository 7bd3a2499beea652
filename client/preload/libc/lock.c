/*
 * A lock on a served descriptor succeeds without locking. A large file's memfd is shared by the
 * whole host, so one real exclusive lock would make every other job's h5py.File() fail.
 */
#include <fcntl.h>
#include <stdarg.h>

#include "client/preload/libc/replace.h"
#include "client/preload/serve.h"

REPLACE(int, flock, int fd, int operation)
{
    return serve_owns(fd) ? 0 : NEXT(flock)(fd, operation);
}

static int control(int original(int, int, ...), int fd, int command, void *argument)
{
    bool tests = command == F_GETLK || command == F_OFD_GETLK;
    bool sets = command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK ||
                command == F_OFD_SETLKW;

    if (!(tests || sets) || !argument || !serve_owns(fd))
        return original(fd, command, argument);
    if (tests)
        ((struct flock *)argument)->l_type = F_UNLCK;
    return 0;
}

/* Every command's argument, if it has one, fits in a pointer. */
#define REPLACE_LOCKS(bits)                                                 \
    REPLACE(int, fcntl##bits, int fd, int command, ...)                     \
    {                                                                       \
        va_list rest;                                                       \
        va_start(rest, command);                                            \
        void *argument = va_arg(rest, void *);                              \
        va_end(rest);                                                       \
        return control(NEXT(fcntl##bits), fd, command, argument);           \
    }                                                                       \
    REPLACE(int, lockf##bits, int fd, int command, off_t length)            \
    {                                                                       \
        return serve_owns(fd) ? 0 : NEXT(lockf##bits)(fd, command, length); \
    }

REPLACE_LOCKS()
REPLACE_LOCKS(64)
