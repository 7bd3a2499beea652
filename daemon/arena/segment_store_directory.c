/*
 * Files on a tmpfs cannot be sealed. Clients get a read-only fd, and the file mode stops other
 * users from opening it again for writing. That does not stop the daemon's own uid and root. A
 * read-only mount does, because /proc/self/fd reopens a file through the mount that it came from.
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
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "daemon/arena/segment_store.h"
#include "daemon/base/list.h"
#include "daemon/common/alloc.h"

static const char STATE[] = "featurecache-state";
static const char NEW_STATE[] = "featurecache-state.new";

/* Left free on the tmpfs, so that the state can be saved when the segments have filled it. */
enum { STATE_RESERVE = 256 << 10 };

struct directory_store {
    struct segment_store store;
    int directory; /* an fd, with an exclusive flock() */
    int readonly;  /* the same directory on a read-only mount, or -1 */
};

static int directory_of(struct segment_store *store)
{
    return container_of(store, struct directory_store, store)->directory;
}

static int open_in(struct segment_store *store, const char *name, int flags)
{
    const struct directory_store *self = container_of(store, struct directory_store, store);
    bool only_reads = (flags & O_ACCMODE) == O_RDONLY;
    int at = only_reads && self->readonly >= 0 ? self->readonly : self->directory;

    return openat(at, name, flags | O_CLOEXEC | O_NOFOLLOW, 0400);
}

static void remove_segment(struct segment_store *store, const char *name)
{
    unlinkat(directory_of(store), name, 0);
}

static int create(struct segment_store *store, const char *name, uint64_t size, struct shm *shm,
                  struct error *error)
{
    int fd = open_in(store, name, O_RDWR | O_CREAT | O_EXCL);

    if (fd < 0)
        return error_from_errno(error, "cannot create a segment in arena_dir");
    if (shm_map(fd, size, PROT_READ | PROT_WRITE, shm, error) == 0) {
        int reader = ftruncate(fd, (off_t)size) ? -1 : open_in(store, name, 0);

        if (reader >= 0) {
            close(fd);
            shm->fd = reader;
            return 0;
        }
        error_from_errno(error, "cannot size and reopen a segment in arena_dir");
        shm_clear(shm);
    }
    remove_segment(store, name);
    return error->code;
}

static int save(struct segment_store *store, const char *state, size_t size, struct error *error)
{
    int at = directory_of(store);
    int status = 0;

    unlinkat(at, NEW_STATE, 0);
    int fd = open_in(store, NEW_STATE, O_WRONLY | O_CREAT | O_EXCL);
    if (fd < 0)
        return error_from_errno(error, "cannot save the state in arena_dir");
    errno = ENOSPC; /* a short write sets no errno */
    if (write(fd, state, size) != (ssize_t)size || renameat(at, NEW_STATE, at, STATE) < 0)
        status = error_from_errno(error, "cannot save the state in arena_dir");
    close(fd);
    return status;
}

static uint64_t free_space(struct segment_store *store)
{
    struct statfs space;

    /* A tmpfs with no size limit reports no blocks at all. */
    if (fstatfs(directory_of(store), &space) < 0 || !space.f_blocks)
        return INT64_MAX;

    uint64_t bytes = space.f_bavail * (uint64_t)space.f_bsize;
    return bytes > STATE_RESERVE ? bytes - STATE_RESERVE : 0;
}

static void free_store(struct segment_store *store)
{
    struct directory_store *self = container_of(store, struct directory_store, store);

    close(self->directory);
    if (self->readonly >= 0)
        close(self->readonly);
    free(self);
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
    return 0;
}

static int open_readonly(struct directory_store *self, const char *path, struct error *error)
{
    struct stat writable, readonly;
    struct statvfs mount;

    self->readonly = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (self->readonly < 0 || fstat(self->readonly, &readonly) < 0 ||
        fstatvfs(self->readonly, &mount) < 0 || fstat(self->directory, &writable) < 0)
        return error_from_errno(error, "cannot open arena_readonly %s", path);
    if (readonly.st_dev != writable.st_dev || readonly.st_ino != writable.st_ino)
        return error_set(error, -EINVAL, "arena_readonly %s is not a mount of arena_dir", path);
    if (!(mount.f_flag & ST_RDONLY))
        return error_set(error, -EINVAL, "arena_readonly %s is not mounted read-only", path);
    return 0;
}

/* Other users may be able to write to the directory, so we use only files that we own. */
static int open_own(struct segment_store *store, const char *name)
{
    int fd = open_in(store, name, O_RDONLY | O_NONBLOCK);
    struct stat status;

    if (fd < 0 || (fstat(fd, &status) == 0 && status.st_uid == geteuid()))
        return fd;
    close(fd);
    return -1;
}

int segment_store_open_directory(struct store_directory paths, struct segment_store **store,
                                 struct stored_fds *stored, struct error *error)
{
    const char *path = paths.path;
    bool exists = mkdir(path, 0700) == 0 || errno == EEXIST;
    int directory = exists ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    struct dirent **entries;

    if (directory < 0)
        return error_from_errno(error, "cannot open arena_dir %s", path);

    struct directory_store *self = alloc_one(struct directory_store);
    *self = (struct directory_store){
        {create, remove_segment, save, free_space, free_store}, directory, -1};
    *store = &self->store;
    if (check_directory(directory, path, error) < 0 ||
        (paths.readonly_path && open_readonly(self, paths.readonly_path, error) < 0))
        return error->code;

    int count = scandirat(directory, ".", &entries, NULL, NULL);
    if (count < 0)
        return error_from_errno(error, "cannot list arena_dir %s", path);
    *stored = (struct stored_fds){.state_fd = open_own(*store, STATE)};
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        int fd = segment_store_knows_name(name) ? open_own(*store, name) : -1;

        if (fd >= 0)
            stored_fds_add(stored, name, fd);
        free(entries[i]);
    }
    free(entries);
    return 0;
}
