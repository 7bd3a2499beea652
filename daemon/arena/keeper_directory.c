/*
 * Files on a tmpfs take no seals. Clients get a read-only fd, and the files' mode keeps other users
 * from reopening it for writing, but nothing stops the daemon's own uid or root.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "daemon/arena/keeper.h"
#include "daemon/base/list.h"
#include "daemon/common/alloc.h"

static const char STATE[] = "featurecache-state";
static const char NEW_STATE[] = "featurecache-state.new";

/* Left free on the tmpfs, so that the state can be saved when the segments have filled it. */
enum { STATE_ROOM = 256 << 10 };

struct directory_keeper {
    struct keeper keeper;
    int directory; /* locked */
};

static int directory_of(struct keeper *keeper)
{
    return container_of(keeper, struct directory_keeper, keeper)->directory;
}

static int open_in(struct keeper *keeper, const char *name, int flags)
{
    return openat(directory_of(keeper), name, flags | O_CLOEXEC | O_NOFOLLOW, 0400);
}

static void forget(struct keeper *keeper, uint32_t id)
{
    unlinkat(directory_of(keeper), keeper_name(id).text, 0);
}

static int create(struct keeper *keeper, uint32_t id, uint64_t size, struct shm *shm,
                  struct error *error)
{
    int fd = open_in(keeper, keeper_name(id).text, O_RDWR | O_CREAT | O_EXCL);

    if (fd < 0)
        return error_from_errno(error, "cannot create a segment in arena_dir");
    if (shm_map(fd, size, PROT_READ | PROT_WRITE, shm, error) == 0) {
        int reader = ftruncate(fd, (off_t)size) ? -1 : open_in(keeper, keeper_name(id).text, 0);

        if (reader >= 0) {
            close(fd);
            shm->fd = reader;
            return 0;
        }
        error_from_errno(error, "cannot size and reopen a segment in arena_dir");
        shm_clear(shm);
    }
    forget(keeper, id);
    return error->code;
}

static int save(struct keeper *keeper, const char *state, size_t size, struct error *error)
{
    int at = directory_of(keeper);
    int status = 0;

    unlinkat(at, NEW_STATE, 0);
    int fd = open_in(keeper, NEW_STATE, O_WRONLY | O_CREAT | O_EXCL);
    if (fd < 0)
        return error_from_errno(error, "cannot save the state in arena_dir");
    errno = ENOSPC; /* what a short write means */
    if (write(fd, state, size) != (ssize_t)size || renameat(at, NEW_STATE, at, STATE) < 0)
        status = error_from_errno(error, "cannot save the state in arena_dir");
    close(fd);
    return status;
}

static uint64_t room(struct keeper *keeper)
{
    struct statfs space;

    /* A tmpfs with no size limit reports no blocks at all. */
    if (fstatfs(directory_of(keeper), &space) < 0 || !space.f_blocks)
        return INT64_MAX;

    uint64_t bytes = space.f_bavail * (uint64_t)space.f_bsize;
    return bytes > STATE_ROOM ? bytes - STATE_ROOM : 0;
}

static void free_keeper(struct keeper *keeper)
{
    close(directory_of(keeper));
    free(container_of(keeper, struct directory_keeper, keeper));
}

static int check_directory(int fd, const char *path, struct error *error)
{
    struct statfs space;
    struct stat status;

    if (fstatfs(fd, &space) < 0 || fstat(fd, &status) < 0)
        return error_from_errno(error, "arena_dir %s", path);
    if (space.f_type != TMPFS_MAGIC)
        return error_set(error, -EINVAL, "arena_dir %s is not on a tmpfs, such as /dev/shm", path);
    if (status.st_uid != geteuid() && status.st_uid != 0)
        return error_set(error, -EPERM, "arena_dir %s belongs to another user", path);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return error_set(error, -EBUSY, "arena_dir %s is in use by another featurecached", path);
    /* Without it, a full tmpfs would be a SIGBUS. */
    if (madvise(NULL, 0, MADV_POPULATE_WRITE) < 0)
        return error_set(error, -ENOSYS, "arena_dir needs Linux 5.14 or later");
    return 0;
}

/* The directory may be one that everybody writes to, so a file is believed only if it is ours. */
static int open_own(struct keeper *keeper, const char *name)
{
    int fd = open_in(keeper, name, O_RDONLY | O_NONBLOCK);
    struct stat status;

    if (fd < 0 || (fstat(fd, &status) == 0 && status.st_uid == geteuid()))
        return fd;
    close(fd);
    return -1;
}

int keeper_open_directory(const char *path, struct keeper **keeper, struct legacy *legacy,
                          struct error *error)
{
    bool exists = mkdir(path, 0700) == 0 || errno == EEXIST;
    int directory = exists ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    struct dirent **entries;

    if (directory < 0)
        return error_from_errno(error, "cannot open arena_dir %s", path);

    struct directory_keeper *self = alloc_one(struct directory_keeper);
    *self = (struct directory_keeper){{create, forget, save, room, free_keeper}, directory};
    *keeper = &self->keeper;
    if (check_directory(directory, path, error) < 0)
        return error->code;

    int count = scandirat(directory, ".", &entries, NULL, NULL);
    if (count < 0)
        return error_from_errno(error, "cannot list arena_dir %s", path);
    *legacy = (struct legacy){.state_fd = open_own(*keeper, STATE)};
    for (int i = 0; i < count; i++) {
        uint32_t id = keeper_parse_name(entries[i]->d_name);
        int fd = id ? open_own(*keeper, entries[i]->d_name) : -1;

        if (fd >= 0)
            legacy_add(legacy, id, fd);
        free(entries[i]);
    }
    free(entries);
    return 0;
}
