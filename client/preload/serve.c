#include "client/preload/serve.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "client/include/featurecache.h"
#include "client/preload/caller.h"
#include "client/preload/database.h"
#include "client/preload/preload.h"
#include "client/run/reads.h"
#include "proto/clock.h"

enum {
    CALL_FLAGS = FC_NO_WAIT | FC_NO_START | FC_CACHED_ONLY,
    NOT_FOR_READING = O_ACCMODE | O_CREAT | O_TRUNC | O_PATH | O_DIRECTORY,
    NO_MISS = -1,
};

static const double QUICK_SECONDS = 0.5;
static const double MAX_PAUSE_SECONDS = 30;

static _Atomic double paused_until;

/* Why this thread's open was not served. It is counted only if the source can open the file. */
static PRELOAD_THREAD_LOCAL int pending_miss = NO_MISS;

/* What we change in the program's thread while we work. */
struct visit {
    int error;
    int cancel_state;
};

/* A thread that was cancelled inside the client library would leave its locks taken. */
static struct visit enter(void)
{
    struct visit visit = {.error = errno};

    preload_is_inside = true;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &visit.cancel_state);
    return visit;
}

static void leave(struct visit visit)
{
    preload_is_inside = false;
    pthread_setcancelstate(visit.cancel_state, NULL);
    errno = visit.error;
}

static bool may_be_ours(const char *path)
{
    return preload_record && !preload_is_inside && path && *path &&
           !record_excludes(preload_record, path);
}

/* "file/" and "file/." are errors, although their normal form is "file". */
static bool is_file_under_roots(int directory, const char *path, char *absolute)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;

    return *name && strcmp(name, ".") != 0 &&
           record_covers(preload_record, directory, path, absolute);
}

/*
 * Opens the cached file, or with no `fd` gets its attributes. After a request that failed slowly,
 * it makes none for ten times as long.
 */
static int ask(const char *path, unsigned flags, int *fd, struct stat *attributes)
{
    double began = clock_now();

    if (began < paused_until)
        return -EHOSTDOWN;

    int status = fd ? fc_open_fd(path, CALL_FLAGS | flags, fd, NULL)
                    : fc_stat(path, CALL_FLAGS | flags, attributes, NULL);
    double spent = status == -EHOSTDOWN ? clock_now() - began : 0;
    if (spent > QUICK_SECONDS)
        paused_until = began + spent + MIN(10 * spent, MAX_PAUSE_SECONDS);
    return status;
}

/* Returns a descriptor or a negative errno. With `wanted`, another version is -ETXTBSY. */
static int open_version(const char *path, unsigned flags, const struct stat *wanted)
{
    struct stat served;
    int fd;
    int status = ask(path, flags, &fd, NULL);

    if (status < 0)
        return status;
    if (!wanted || (fc_fstat(fd, &served) && served.st_ino == wanted->st_ino &&
                    served.st_size == wanted->st_size &&
                    memcmp(&served.st_mtim, &wanted->st_mtim, sizeof served.st_mtim) == 0 &&
                    memcmp(&served.st_ctim, &wanted->st_ctim, sizeof served.st_ctim) == 0))
        return fd;
    close(fd);
    return -ETXTBSY;
}

/* Opens a version that has all of the run's writes, which the daemon may not have noticed. */
static int open_current(const char *path)
{
    struct record *record = preload_record;
    struct stat file;
    int fd;

    if (!writes_may_affect(record, path, 0)) {
        fd = open_version(path, record->check ? FC_CHECK : 0, NULL);
        if (fd < 0 || !record->has_changes ||
            (fc_fstat(fd, &file) && !writes_may_affect(record, "", file.st_ino)))
            return fd;
        close(fd);
    }

    enum write_state state = writes_examine(record, path, &file);
    if (state == WRITES_CONTINUE)
        return -ETXTBSY;
    if (state == WRITES_NOT_FOUND)
        return open_version(path, FC_CHECK, NULL);
    fd = record->check ? -ETXTBSY : open_version(path, 0, &file);
    return fd == -ETXTBSY ? open_version(path, FC_CHECK, &file) : fd;
}

static int miss_of(int status)
{
    switch (status) {
    case -EISDIR:
        return NO_MISS;
    case -ENOSPC:
        return MISS_NO_ROOM;
    case -EHOSTDOWN:
        return MISS_AWAY;
    case -EXDEV:
        return MISS_NO_SOURCE;
    case -ETXTBSY:
    case -EBUSY:
        return MISS_BEING_WRITTEN;
    default:
        return MISS_ERROR;
    }
}

static int miss(int reason)
{
    pending_miss = reason;
    return -1;
}

static int open_cached(const char *path, int flags)
{
    struct stat link;

    if (flags & O_DIRECT)
        return miss(MISS_FLAGS);
    if (!caller_is_safe())
        return miss(MISS_UNSAFE);
    if (flags & O_NOFOLLOW && (lstat(path, &link) < 0 || !S_ISREG(link.st_mode)))
        return -1;

    /* open() returns the lowest free number. Take it before the client library opens anything. */
    int number = open("/", O_PATH | O_CLOEXEC);
    if (number < 0)
        return -1;

    int fd = open_current(path);
    int result;
    if (fd < 0)
        result = miss(miss_of(fd));
    else if (database_is_sqlite(fd))
        result = miss(MISS_DATABASE);
    else
        result = dup3(fd, number, flags & O_CLOEXEC);
    if (fd >= 0)
        close(fd);
    if (result < 0)
        close(number);
    else if (flags & O_NONBLOCK)
        fcntl(result, F_SETFL, O_NONBLOCK);
    return result;
}

/* Not inlined, so that a path outside the roots does not need the buffer's stack. */
__attribute__((noinline)) static int open_if_covered(int directory, const char *path, int flags)
{
    struct visit visit = enter();
    char absolute[PATH_MAX];
    int fd = is_file_under_roots(directory, path, absolute) ? open_cached(absolute, flags) : -1;

    if (fd >= 0) {
        preload_record->served_opens++;
        reads_count_served(preload_record, absolute, false);
        database_remember_served(fd);
    }
    leave(visit);
    return fd;
}

static bool writes(int flags)
{
    return flags & (O_ACCMODE | O_TRUNC) && !(flags & O_PATH);
}

static enum write_kind write_kind_of(int flags)
{
    return flags & O_RDWR ? WRITE_MAPPABLE : WRITE_CONTENT;
}

int serve_open(int directory, const char *path, int flags)
{
    if (writes(flags) && path) {
        preload_note_write(directory, path, write_kind_of(flags));
        database_handle_lock_file(directory, path);
    }
    return !(flags & NOT_FOR_READING) && may_be_ours(path) ? open_if_covered(directory, path, flags)
                                                           : -1;
}

void serve_decline_open(int directory, const char *path, int flags)
{
    if (writes(flags))
        preload_note_write(directory, path, write_kind_of(flags));
    else if (may_be_ours(path))
        miss(MISS_FLAGS);
}

__attribute__((noinline)) static void count_miss(int fd, int directory, const char *path,
                                                 enum miss_reason reason)
{
    struct visit visit = enter();
    char absolute[PATH_MAX];
    struct statx file;

    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &file) == 0 &&
        S_ISREG(file.stx_mode) && record_covers(preload_record, directory, path, absolute))
        reads_count_miss(preload_record, absolute, reason);
    leave(visit);
}

int serve_opened_at_source(int fd, int directory, const char *path, int flags)
{
    if (fd >= 0 && writes(flags))
        preload_note_write(fd, "", write_kind_of(flags));
    if (pending_miss != NO_MISS && !preload_is_inside) {
        if (fd >= 0)
            count_miss(fd, directory, path, (enum miss_reason)pending_miss);
        pending_miss = NO_MISS;
    }
    return fd;
}

__attribute__((noinline)) static bool stat_if_covered(int directory, const char *path,
                                                      struct stat *attributes)
{
    struct visit visit = enter();
    char absolute[PATH_MAX];
    bool served = is_file_under_roots(directory, path, absolute) &&
                  !writes_may_affect(preload_record, absolute, 0) && caller_is_safe() &&
                  ask(absolute, 0, NULL, attributes) == 0 &&
                  !writes_may_affect(preload_record, "", attributes->st_ino);

    leave(visit);
    return served;
}

bool serve_stat(int directory, const char *path, struct stat *attributes)
{
    return may_be_ours(path) && !preload_record->check && attributes &&
           stat_if_covered(directory, path, attributes);
}

/* A served file is on a tmpfs, which has no real device. That spares most others a readlink(). */
bool serve_fstat(int fd, struct stat *attributes)
{
    int saved = errno;
    bool served = preload_record && !preload_is_inside && S_ISREG(attributes->st_mode) &&
                  major(attributes->st_dev) == 0 && fc_fstat(fd, attributes);

    errno = saved;
    return served;
}

bool serve_owns(int fd)
{
    struct stat attributes;
    int saved = errno;
    bool served = preload_record && fc_fstat(fd, &attributes);

    errno = saved;
    return served;
}
