#include "daemon/source/local/syscalls.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "daemon/base/ring.h"
#include "daemon/common/alloc.h"

enum { LEASE_PAUSE_US = 10000 };

/*
 * Returns an fd for the directory that holds the last name of `path`. openat2() always fails before
 * Linux 5.6, and under some seccomp filters. So after any failure we open one name at a time, which
 * either succeeds or gives the real error.
 */
static int open_parent(const char *path, const char **name)
{
    const int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    const struct open_how how = {.flags = flags, .resolve = RESOLVE_NO_SYMLINKS};
    const char *last = strrchr(path, '/') + 1;
    char *parent = alloc_check(strndup(path, (size_t)(last - path)));
    int fd = (int)syscall(SYS_openat2, AT_FDCWD, parent, &how, sizeof how);

    free(parent);
    *name = *last ? last : ".";
    if (fd >= 0)
        return fd;

    fd = open("/", flags);
    if (fd < 0)
        return -errno;
    for (const char *end; path += strspn(path, "/"), (end = strchr(path, '/')); path = end) {
        char part[NAME_MAX + 2];

        snprintf(part, sizeof part, "%.*s", (int)(end - path), path);
        int next = openat(fd, part, flags);
        int cause = errno;
        close(fd);
        if (next < 0)
            return -cause;
        fd = next;
    }
    return fd;
}

static int64_t nanoseconds(struct statx_timestamp time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + time.tv_nsec);
}

static enum node_kind kind_of(mode_t mode)
{
    if (S_ISREG(mode))
        return NODE_FILE;
    if (S_ISDIR(mode))
        return NODE_DIRECTORY;
    return S_ISLNK(mode) ? NODE_LINK : NODE_OTHER;
}

/* A name in an open directory, or an open file if `name` is empty. */
struct place {
    int at;
    const char *name;
    const char *path;
    bool ignores_handles;
};

/*
 * Where there are no handles, the path stands for one. Two hard links then count as two files,
 * which is safe. These are the errors of a file system or a sandbox that has no handles.
 */
static int identify(struct place place, struct node *node)
{
    union {
        struct file_handle handle;
        char bytes[sizeof(struct file_handle) + MAX_HANDLE_SZ];
    } found = {.handle.handle_bytes = MAX_HANDLE_SZ};

    if (!place.ignores_handles) {
        if (name_to_handle_at(place.at, place.name, &found.handle, &(int){0}, AT_EMPTY_PATH) == 0) {
            node_identify(node, node->file_system, found.bytes,
                          sizeof found.handle + found.handle.handle_bytes);
            return 0;
        }
        if (errno != EOPNOTSUPP && errno != EOVERFLOW && errno != ENOSYS && errno != EPERM)
            return -errno;
    }
    node_identify(node, node->file_system, place.path, strlen(place.path));
    return 0;
}

/* AT_STATX_FORCE_SYNC makes a network file system ask its server. */
static int describe(struct place place, int sync, struct node *node)
{
    const int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | sync;
    struct statx found;

    if (statx(place.at, place.name, flags, STATX_BASIC_STATS, &found) != 0)
        return -errno;

    uint64_t device = makedev(found.stx_dev_major, found.stx_dev_minor);
    *node = (struct node){
        .kind = kind_of(found.stx_mode),
        .unlinked = found.stx_nlink == 0,
        .file_system = device,
        .file.version = {.id = {device, found.stx_ino},
                         .size = found.stx_size,
                         .mtime_ns = nanoseconds(found.stx_mtime),
                         .ctime_ns = nanoseconds(found.stx_ctime)},
        .file.attributes = {.device = device,
                            .atime_ns = nanoseconds(found.stx_atime),
                            .blocks = found.stx_blocks,
                            .block_size = found.stx_blksize,
                            .mode = found.stx_mode,
                            .uid = found.stx_uid,
                            .gid = found.stx_gid,
                            .links = found.stx_nlink},
    };
    return node->kind == NODE_FILE ? identify(place, node) : 0;
}

/*
 * O_NONBLOCK avoids blocking if the file has become a FIFO. It also makes open() fail while another
 * process's lease is being broken, so we retry.
 */
static int open_file(int parent, const char *name)
{
    for (;; usleep(LEASE_PAUSE_US)) {
        int fd = openat(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

        if (fd >= 0 || errno != EWOULDBLOCK)
            return fd < 0 ? -errno : fd;
    }
}

/*
 * Opens the directory through ".", so that it needs search permission as well as read permission.
 */
static int open_directory(int parent, const char *name)
{
    int place = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (place < 0)
        return -errno;

    int fd = openat(place, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int cause = errno;
    close(place);
    return fd < 0 ? -cause : fd;
}

/*
 * Checks by opening the file, because access() uses the real uid and not the fsuid. It then
 * describes the open file, in case the name has changed.
 */
static int check_access(struct place place, struct node *node)
{
    int fd = (node->kind == NODE_FILE ? open_file : open_directory)(place.at, place.name);
    int status = 0;

    if (fd >= 0) {
        place.at = fd;
        place.name = "";
        status = describe(place, AT_STATX_SYNC_AS_STAT, node);
        close(fd);
    }
    node->checked = true;
    node->access = fd < 0 ? fd : 0;
    return fd == -ENOENT ? fd : status;
}

static int inspect(int parent, const char *name, const char *path, const struct query *query,
                   struct node *node)
{
    struct place place = {parent, name, path, query->ignores_handles};
    int sync = query->accepts_cached ? AT_STATX_DONT_SYNC : AT_STATX_FORCE_SYNC;
    int status = describe(place, sync, node);

    if (status || node->kind == NODE_LINK || node_is_complete(node, query->check))
        return status;
    return check_access(place, node);
}

static int read_link(int parent, const char *name, char **target)
{
    char text[PATH_MAX];
    ssize_t length = readlinkat(parent, name, text, sizeof text);

    if (length < 0)
        return errno == EINVAL ? -ESTALE : -errno;
    *target = alloc_printf("%.*s", (int)length, text);
    return 0;
}

int syscalls_find(struct query *answer)
{
    const char *name = "";
    int parent = open_parent(answer->path, &name);
    if (parent < 0)
        return parent;

    int status = inspect(parent, name, answer->path, answer, &answer->node);
    if (!status && answer->node.kind == NODE_LINK)
        status = read_link(parent, name, &answer->target);
    close(parent);
    return status;
}

int syscalls_open_directory(const char *path, DIR **directory)
{
    const char *name = "";
    int parent = open_parent(path, &name);
    if (parent < 0)
        return parent;

    int fd = open_directory(parent, name);
    close(parent);
    if (fd < 0)
        return fd;
    *directory = alloc_check(fdopendir(fd));
    return 0;
}

int syscalls_list_next(DIR *directory, bool with_node, struct query *answer)
{
    errno = 0;
    const struct dirent *entry = readdir(directory);
    if (!entry)
        return -errno;

    /*
     * Only regular files are described, because a directory may be the mount point of a hung mount.
     */
    struct node *node = listing_add(&answer->listing, entry->d_name);
    int parent = dirfd(directory);
    if (!node || !with_node || parent < 0 || entry->d_type != DT_REG)
        return 1;

    char *path = alloc_printf("%s/%s", answer->path[1] ? answer->path : "", entry->d_name);
    if (inspect(parent, entry->d_name, path, answer, node) != 0)
        *node = (struct node){0};
    free(path);
    return 1;
}

/*
 * O_DIRECT puts nothing in the page cache, and drops nothing that others have put there. If the
 * file system refuses it, we do without. Both calls also clear O_NONBLOCK, or io_uring would not
 * wait for data.
 */
int syscalls_prepare_reads(int fd, bool uses_page_cache)
{
    if (!uses_page_cache && fcntl(fd, F_SETFL, O_DIRECT) == 0)
        return 0;
    return fcntl(fd, F_SETFL, 0) == 0 ? 0 : -errno;
}

/* Asks for whole blocks. The file may end in the last one. */
static int read_unaligned_end(int fd, char *buffer, size_t length, uint64_t offset)
{
    size_t asked = roundup(length, SYSCALLS_BLOCK);

    for (size_t done = 0; done < length;) {
        ssize_t got = pread(fd, buffer + done, asked - done, (off_t)(offset + done));

        if (got > 0)
            done += (size_t)got;
        else if (got == 0 || errno != EINTR)
            return got ? -errno : -ENODATA;
    }
    return 0;
}

static int read_pieces(int fd, char *buffer, size_t length, uint64_t offset)
{
    const size_t piece = SYSCALLS_MAX_READ / RING_DEPTH;
    size_t aligned = length % SYSCALLS_BLOCK ? length - length % piece : length;
    struct ring_batch batch = {0};

    /* The range may be one block longer than SYSCALLS_MAX_READ. The last call takes that too. */
    aligned = MIN(aligned, SYSCALLS_MAX_READ);
    for (size_t at = 0; at < aligned; at += piece)
        ring_add(&batch, buffer + at, offset + at, MIN(aligned - at, piece));

    int status = ring_read(fd, &batch);
    return status ? status
                  : read_unaligned_end(fd, buffer + aligned, length - aligned, offset + aligned);
}

int syscalls_read(int fd, char *buffer, size_t length, uint64_t offset)
{
    int status = read_pieces(fd, buffer, length, offset);

    /* O_DIRECT needs a larger alignment here, or the file has shrunk to the middle of a block. */
    if (status == -EINVAL && syscalls_prepare_reads(fd, true) == 0)
        status = read_pieces(fd, buffer, length, offset);
    return status == -ENODATA ? -ESTALE : status;
}

static int check_version(int fd, int sync, const struct query *query)
{
    struct node node = {0};
    int status = describe((struct place){fd, "", query->path, query->ignores_handles}, sync, &node);

    return status || node_is_version(&node, &query->version) ? status : -ESTALE;
}

int syscalls_check_version(int fd, const struct query *query)
{
    return check_version(fd, AT_STATX_FORCE_SYNC, query);
}

int syscalls_open_version(const struct query *query)
{
    const char *name = "";
    int parent = open_parent(query->path, &name);
    int fd = parent < 0 ? parent : open_file(parent, name);

    if (parent >= 0)
        close(parent);
    if (fd < 0)
        return fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP || fd == -ENXIO ? -ESTALE : fd;

    /* open() has just refreshed the attributes. */
    int status = check_version(fd, AT_STATX_SYNC_AS_STAT, query);
    if (status)
        close(fd);
    return status ? status : fd;
}
