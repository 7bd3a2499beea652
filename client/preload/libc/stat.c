/*
 * The stat family. A call that does not follow links goes to the source, because the cache does not
 * know whether a name is a link.
 */
#include <fcntl.h>
#include <stdint.h>
#include <sys/sysmacros.h>

#include "client/preload/libc/replace.h"
#include "client/preload/serve.h"

static bool is_served(int directory, const char *path, int flags, struct stat *attributes)
{
    return !(flags & ~(AT_EMPTY_PATH | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC)) &&
           serve_stat(directory, path, attributes);
}

static bool names_the_descriptor(const char *path)
{
    return !path || !*path;
}

/* Takes the kernel's result for a descriptor. */
static int corrected(int result, int fd, struct stat *attributes)
{
    if (result == 0)
        serve_fstat(fd, attributes);
    return result;
}

/* Programs that were built for a glibc before 2.33, as most wheels are, call the __*xstat forms. */
#define REPLACE_STATS(bits)                                                                       \
    REPLACE(int, stat##bits, const char *path, struct stat *attributes)                           \
    {                                                                                             \
        return serve_stat(AT_FDCWD, path, attributes) ? 0 : NEXT(stat##bits)(path, attributes);   \
    }                                                                                             \
    REPLACE(int, fstat##bits, int fd, struct stat *attributes)                                    \
    {                                                                                             \
        return corrected(NEXT(fstat##bits)(fd, attributes), fd, attributes);                      \
    }                                                                                             \
    REPLACE(int, fstatat##bits, int fd, const char *path, struct stat *attributes, int flags)     \
    {                                                                                             \
        if (is_served(fd, path, flags, attributes))                                               \
            return 0;                                                                             \
        int result = NEXT(fstatat##bits)(fd, path, attributes, flags);                            \
        return names_the_descriptor(path) ? corrected(result, fd, attributes) : result;           \
    }                                                                                             \
    EXPORT(int, __xstat##bits, int version, const char *path, struct stat *attributes)            \
    {                                                                                             \
        return replaced_stat##bits(path, attributes);                                             \
    }                                                                                             \
    EXPORT(int, __fxstat##bits, int version, int fd, struct stat *attributes)                     \
    {                                                                                             \
        return replaced_fstat##bits(fd, attributes);                                              \
    }                                                                                             \
    EXPORT(int, __fxstatat##bits, int version, int fd, const char *path, struct stat *attributes, \
           int flags)                                                                             \
    {                                                                                             \
        return replaced_fstatat##bits(fd, path, attributes, flags);                               \
    }

REPLACE_STATS()
REPLACE_STATS(64)

static struct statx_timestamp timestamp_of(struct timespec time)
{
    return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = (uint32_t)time.tv_nsec};
}

static struct statx statx_of(const struct stat *file)
{
    return (struct statx){
        .stx_mask = STATX_BASIC_STATS,
        .stx_blksize = (uint32_t)file->st_blksize,
        .stx_nlink = (uint32_t)file->st_nlink,
        .stx_uid = file->st_uid,
        .stx_gid = file->st_gid,
        .stx_mode = (uint16_t)file->st_mode,
        .stx_ino = file->st_ino,
        .stx_size = (uint64_t)file->st_size,
        .stx_blocks = (uint64_t)file->st_blocks,
        .stx_atime = timestamp_of(file->st_atim),
        .stx_ctime = timestamp_of(file->st_ctim),
        .stx_mtime = timestamp_of(file->st_mtim),
        .stx_dev_major = major(file->st_dev),
        .stx_dev_minor = minor(file->st_dev),
    };
}

REPLACE(int, statx, int fd, const char *path, int flags, unsigned mask, struct statx *attributes)
{
    struct stat file = {0};

    if (!attributes || !is_served(fd, path, flags, &file)) {
        int result = NEXT(statx)(fd, path, flags, mask, attributes);

        if (result < 0 || !attributes || !names_the_descriptor(path))
            return result;
        file.st_mode = attributes->stx_mode;
        file.st_dev = makedev(attributes->stx_dev_major, attributes->stx_dev_minor);
        if (!serve_fstat(fd, &file))
            return 0;
    }
    *attributes = statx_of(&file);
    return 0;
}
