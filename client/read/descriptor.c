#include "client/read/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "client/connection/request.h"
#include "client/memory/report.h"
#include "client/read/private_copy.h"
#include "proto/label.h"
#include "proto/units.h"

/* The reply to a WIRE_STAT or a WIRE_DESCRIPTOR. */
struct stat_reply {
    struct wire_stat stat;
    int fd; /* or -1 */
};

/* Fails with -EOPNOTSUPP if the daemon is of version 0.1. */
static int ask(enum wire_type type, const struct name *name, struct stat_reply *reply,
               struct call *call)
{
    struct {
        struct wire_open head;
        char path[PATH_MAX];
    } body;
    size_t path_size = strlen(name->path) + 1;
    struct request request = {
        .type = type,
        .body = &body,
        .size = sizeof body.head + path_size,
        .reply.into = {{&reply->stat, sizeof reply->stat}},
    };

    body.head = (struct wire_open){call->flags & FC_CHECK ? WIRE_OPEN_CHECK : 0, 1};
    memcpy(body.path, name->path, path_size);
    reply->fd = -1;

    int status = request_run(&request, call);
    if (status == 0 && request.link->fd_count)
        reply->fd = link_take_fd(request.link);
    request_finish(&request);
    return status;
}

/* A daemon of version 0.1 knows only a file's version. */
static struct file_attributes made_up_attributes(const struct file_version *version)
{
    return (struct file_attributes){
        .device = version->id.volume,
        .atime_ns = version->mtime_ns,
        .blocks = (version->size + 511) / 512,
        .block_size = 4096,
        .mode = S_IFREG | 0444,
        .uid = geteuid(),
        .gid = getegid(),
        .links = 1,
    };
}

static int check_copy(uint64_t size, bool is_resident, struct call *call)
{
    if (!is_resident && call->flags & FC_CACHED_ONLY)
        return error_set(&call->error, -ENOSPC, "the cache has no room for it");
    if (size <= PRIVATE_COPY_MAX_SIZE)
        return 0;
    return error_set(&call->error, -ENOSPC,
                     "%s, and its %s is over the limit of %s for a private copy",
                     is_resident ? "the daemon is too old or has too many descriptors to share it"
                                 : "the cache has no room for it",
                     units_size(size).text, units_size(PRIVATE_COPY_MAX_SIZE).text);
}

static int copy_from_old_daemon(struct file *file, struct call *call)
{
    int status = file_open(file, FC_WHOLE | (call->flags & FC_CHECK), call);

    if (status == 0)
        status = check_copy(file->version->size, file->bytes, call);
    if (status < 0)
        return status;

    struct file_attributes attributes = made_up_attributes(file->version);
    report_hits(file_is_hit(file));
    return private_copy_open(file, &attributes, call);
}

/* Fails with -ESTALE if the file changes meanwhile. */
static int open_with_daemon(struct file *file, struct call *call)
{
    struct stat_reply reply;
    int status = ask(WIRE_DESCRIPTOR, file->name, &reply, call);

    if (status == -EOPNOTSUPP)
        return copy_from_old_daemon(file, call);
    if (status < 0)
        return status;
    report_hits(reply.stat.is_resident && !reply.stat.was_fetched);
    if (reply.fd >= 0)
        return reply.fd;

    status = check_copy(reply.stat.version.size, reply.stat.is_resident, call);
    if (status == 0)
        status = file_open(file, 0, call);
    if (status < 0)
        return status;
    if (!file_version_equal(file->version, &reply.stat.version))
        return error_set(&call->error, -ESTALE, "the file changed while it was being opened");
    return private_copy_open(file, &reply.stat.attributes, call);
}

/* Returns the attributes of a file that is already mapped, and leaves it open. Otherwise NULL. */
static const struct file_attributes *find_mapped(struct file *file, struct call *call)
{
    return !(call->flags & FC_CHECK) && file_find_after_renewal(file, call) ? file_attributes(file)
                                                                            : NULL;
}

static int try_to_open(struct name *name, struct call *call)
{
    struct file file = {.name = name};
    const struct file_attributes *attributes = find_mapped(&file, call);
    int result;

    if (attributes && file.version->size <= WIRE_MAX_SMALL_FILE) {
        report_hits(1);
        result = private_copy_open(&file, attributes, call);
    } else {
        /* Close it first. The daemon may have to free its segment to make a standalone one. */
        file_close(&file);
        result = open_with_daemon(&file, call);
    }
    file_close(&file);
    return result;
}

int descriptor_open(struct name *name, struct call *call)
{
    for (;;) {
        call->subject = name->path;
        int result = try_to_open(name, call);

        if (result == -ESTALE)
            result = call_pause(call);
        else if (result >= 0)
            return result;
        if (result < 0)
            return result;
    }
}

int fc_open_fd(const char *path, unsigned flags, int *fd, struct fc_error *error)
{
    struct name name = {0};
    struct call call;

    call_init(&call, flags);
    call.subject = path;
    int result = name_init(&name, path, &call.error);
    if (result == 0)
        result = descriptor_open(&name, &call);
    *fd = result < 0 ? -1 : result;
    result = call_finish(&call, result < 0 ? result : 0, error);
    name_clear(&name);
    return result;
}

static struct timespec timespec_of(int64_t nanoseconds)
{
    enum { SECOND = 1000000000 };
    int64_t rest = nanoseconds % SECOND;

    return (struct timespec){nanoseconds / SECOND - (rest < 0), rest < 0 ? rest + SECOND : rest};
}

static struct stat stat_of(const struct file_version *version,
                           const struct file_attributes *attributes)
{
    return (struct stat){
        .st_dev = attributes->device,
        .st_ino = version->id.inode,
        .st_mode = attributes->mode,
        .st_nlink = attributes->links,
        .st_uid = attributes->uid,
        .st_gid = attributes->gid,
        .st_size = (off_t)version->size,
        .st_blksize = (blksize_t)attributes->block_size,
        .st_blocks = (blkcnt_t)attributes->blocks,
        .st_atim = timespec_of(attributes->atime_ns),
        .st_mtim = timespec_of(version->mtime_ns),
        .st_ctim = timespec_of(version->ctime_ns),
    };
}

static int stat_with_daemon(struct file *file, struct stat *result, struct call *call)
{
    struct stat_reply reply;
    int status = ask(WIRE_STAT, file->name, &reply, call);

    if (status == -EOPNOTSUPP && (status = file_open(file, call->flags & FC_CHECK, call)) == 0)
        reply.stat = (struct wire_stat){*file->version, made_up_attributes(file->version), 0, 0};
    if (status == 0)
        *result = stat_of(&reply.stat.version, &reply.stat.attributes);
    return status;
}

int fc_stat(const char *path, unsigned flags, struct stat *attributes, struct fc_error *error)
{
    struct name name = {0};
    struct file file = {.name = &name};
    struct call call;

    call_init(&call, flags);
    call.subject = path;
    int status = name_init(&name, path, &call.error);
    const struct file_attributes *mapped = status == 0 ? find_mapped(&file, &call) : NULL;
    if (mapped) {
        *attributes = stat_of(file.version, mapped);
    } else if (status == 0) {
        file_close(&file);
        status = stat_with_daemon(&file, attributes, &call);
    }
    call_finish(&call, status, error);
    file_close(&file);
    name_clear(&name);
    return status;
}

bool fc_fstat(int fd, struct stat *attributes)
{
    struct label label;

    if (!label_read(fd, &label))
        return false;
    *attributes = stat_of(&label.version, &label.attributes);
    return true;
}
