/*
 * Preloaded, it makes one allocation or one new fd fail. The file named by COUNTDOWN_FILE has a
 * counter for each kind, which the test sets while the program runs. Each call takes one off, and
 * the call that reaches 0 fails and prints its stack.
 */
#undef _FORTIFY_SOURCE

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum kind {
    ALLOCATION,
    FD,
    KIND_COUNT,
};

enum { STACK_DEPTH = 12 };

static _Atomic int64_t *counters;
static _Thread_local bool is_spared __attribute__((tls_model("initial-exec")));

__attribute__((constructor)) static void attach(void)
{
    const char *path = getenv("COUNTDOWN_FILE");
    int fd = path ? open(path, O_RDWR) : -1;
    void *page =
        mmap(NULL, KIND_COUNT * sizeof *counters, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    void *frame;

    if (page == MAP_FAILED)
        abort();
    close(fd);
    backtrace(&frame, 1); /* the first one loads a library */
    counters = page;
}

static bool strikes(enum kind kind)
{
    void *stack[STACK_DEPTH];

    if (!counters || is_spared || --counters[kind] != 0)
        return false;
    backtrace_symbols_fd(stack, backtrace(stack, STACK_DEPTH), STDERR_FILENO);
    errno = kind == FD ? EMFILE : ENOMEM;
    return true;
}

#define NEXT(name)                                      \
    ({                                                  \
        static __typeof__(name) *_Atomic next;          \
        next ? next : (next = dlsym(RTLD_NEXT, #name)); \
    })

#define FALLIBLE(kind, failure, type, name, parameters, ...)        \
    type name parameters                                            \
    {                                                               \
        return strikes(kind) ? (failure) : NEXT(name)(__VA_ARGS__); \
    }

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

/* clang-format off */
FALLIBLE(ALLOCATION, NULL, void *, malloc, (size_t size), size)
FALLIBLE(ALLOCATION, NULL, void *, calloc, (size_t count, size_t size), count, size)
FALLIBLE(ALLOCATION, NULL, void *, realloc, (void *old, size_t size), old, size)
FALLIBLE(ALLOCATION, NULL, void *, reallocarray, (void *old, size_t count, size_t size),
         old, count, size)
FALLIBLE(ALLOCATION, NULL, void *, aligned_alloc, (size_t unit, size_t size), unit, size)
FALLIBLE(ALLOCATION, ENOMEM, int, posix_memalign, (void **to, size_t unit, size_t size),
         to, unit, size)
FALLIBLE(ALLOCATION, MAP_FAILED, void *, mmap,
         (void *at, size_t size, int protection, int flags, int fd, off_t offset),
         at, size, protection, flags, fd, offset)
FALLIBLE(ALLOCATION, EAGAIN, int, pthread_create,
         (pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *argument),
         thread, how, run, argument)

FALLIBLE(FD, NULL, FILE *, fopen, (const char *path, const char *mode), path, mode)
FALLIBLE(FD, NULL, DIR *, opendir, (const char *path), path)
FALLIBLE(FD, -1, int, socket, (int domain, int type, int protocol), domain, type, protocol)
FALLIBLE(FD, -1, int, accept4, (int fd, __SOCKADDR_ARG address, socklen_t *size, int flags),
         fd, address, size, flags)
FALLIBLE(FD, -1, int, memfd_create, (const char *name, unsigned flags), name, flags)
FALLIBLE(FD, -1, int, eventfd, (unsigned count, int flags), count, flags)
FALLIBLE(FD, -1, int, dup, (int fd), fd)
/* clang-format on */

/* LeakSanitizer calls it in each new thread, and aborts if it fails. */
int pthread_getattr_np(pthread_t thread, pthread_attr_t *attributes)
{
    is_spared = true;
    int status = NEXT(pthread_getattr_np)(thread, attributes);
    is_spared = false;
    return status;
}

static int open_with(int directory, const char *path, int flags, va_list rest)
{
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;

    return strikes(FD) ? -1 : NEXT(openat)(directory, path, flags, mode);
}

int openat(int directory, const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    int fd = open_with(directory, path, flags, rest);
    va_end(rest);
    return fd;
}

int open(const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    int fd = open_with(AT_FDCWD, path, flags, rest);
    va_end(rest);
    return fd;
}

/* With no room for an fd that was sent, the kernel delivers those before it and the bytes. */
ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    ssize_t size = NEXT(recvmsg)(fd, message, flags);
    struct cmsghdr *rights = size > 0 ? CMSG_FIRSTHDR(message) : NULL;

    if (rights && rights->cmsg_type == SCM_RIGHTS && strikes(FD)) {
        rights->cmsg_len -= sizeof(int);
        close(*(int *)((char *)rights + rights->cmsg_len));
        message->msg_flags |= MSG_CTRUNC;
        if (rights->cmsg_len == CMSG_LEN(0))
            message->msg_controllen = 0;
    }
    return size;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
