#include "client/connection/exchange.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int64_t nanoseconds(struct statx_timestamp time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + time.tv_nsec);
}

/* Calls the kernel directly, because `run --any-reader` replaces statx() with a call to us. */
static void stat_mount(const char *path, struct wire_mount *mount)
{
    int sync = mount->needs_times ? AT_STATX_FORCE_SYNC : AT_STATX_DONT_SYNC;
    struct statx found;

    if (syscall(SYS_statx, AT_FDCWD, path, sync | AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, &found))
        return;
    mount->inode = found.stx_ino;
    mount->mtime_ns = nanoseconds(found.stx_mtime);
    mount->ctime_ns = nanoseconds(found.stx_ctime);
}

/* Turns the questions into their answers, in place. */
static void answer(const struct link_reply *questions)
{
    for (size_t at = 0; at + sizeof(struct wire_mount) < questions->size;) {
        const char *path = questions->body + at + sizeof(struct wire_mount);
        struct wire_mount mount;

        memcpy(&mount, questions->body + at, sizeof mount);
        stat_mount(path, &mount);
        memcpy(questions->body + at, &mount, sizeof mount);
        at += sizeof mount + strlen(path) + 1;
    }
}

static int confirm_mounts(struct link *link, struct call *call)
{
    struct link_reply reply = {0};
    int status;

    do {
        answer(&reply);
        status = link_send(link, WIRE_MOUNTS, reply.body, reply.size, call);
        free(reply.body);
        reply = (struct link_reply){0};
        if (status == 0)
            status = link_receive(link, &reply, call);
    } while (status == 0 && reply.size);
    free(reply.body);
    return status;
}

int exchange_run(struct link *link, enum wire_type type, const void *body, size_t size,
                 struct link_reply *reply, struct call *call)
{
    for (;;) {
        int status = link_send(link, type, body, size, call);

        if (status == 0)
            status = link_receive(link, reply, call);
        if (status != WIRE_MOUNTS_FIRST)
            return status;
        status = confirm_mounts(link, call);
        if (status < 0)
            return status;
    }
}
