#include "daemon/server/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/common/alloc.h"

static int activated_socket(void)
{
    int count = sd_listen_fds(0);

    for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + count; fd++)
        if (sd_is_socket_unix(fd, SOCK_STREAM, 1, NULL, 0) > 0)
            return fd;
    return -1;
}

/* The lock file is never removed. If it were, two daemons could each lock a different file. */
static int take_lock(struct listener *listener, const char *path, struct error *error)
{
    char *lock_path = alloc_printf("%s.lock", path);
    char *directory = alloc_string(path);

    mkdir(dirname(directory), 0755);
    free(directory);
    listener->lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    free(lock_path);
    if (listener->lock < 0)
        return error_from_errno(error, "cannot listen at %s (--socket names another place)", path);
    if (flock(listener->lock, LOCK_EX | LOCK_NB) < 0)
        return error_set(error, -EADDRINUSE, "another featurecached is running at %s", path);
    return 0;
}

/* systemd may be listening here without our lock. So a socket is stale only if it refuses us. */
static int remove_stale(int fd, const struct sockaddr_un *address, struct error *error)
{
    const char *path = address->sun_path;
    struct stat status;

    if (lstat(path, &status) < 0)
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return error_set(error, -EEXIST, "cannot listen at %s: it exists, and is no socket", path);
    if (connect(fd, (const struct sockaddr *)address, sizeof *address) == 0 || errno == EAGAIN)
        return error_set(error, -EADDRINUSE, "something else is listening at %s", path);
    unlink(path);
    return 0;
}

int listener_claim(struct listener *listener, const char *path, struct error *error)
{
    size_t limit = sizeof(struct sockaddr_un) - offsetof(struct sockaddr_un, sun_path) - 1;

    *listener = (struct listener){.fd = activated_socket(), .lock = -1};
    if (listener->fd >= 0)
        return fcntl(listener->fd, F_SETFL, O_NONBLOCK) < 0 ? error_from_errno(error, "socket") : 0;
    if (strlen(path) > limit)
        return error_set(error, -ENAMETOOLONG, "a socket's path may have at most %zu bytes: %s",
                         limit, path);
    return take_lock(listener, path, error);
}

int listener_open(struct listener *listener, const char *path, bool is_private, struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (listener->fd >= 0)
        return 0;
    memcpy(address.sun_path, path, strlen(path));
    listener->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener->fd < 0)
        return error_from_errno(error, "cannot make a socket");
    if (remove_stale(listener->fd, &address, error) < 0)
        return error->code;

    mode_t mask = umask(is_private ? 0177 : 0111);
    int bound = bind(listener->fd, (const struct sockaddr *)&address, sizeof address);
    umask(mask);
    if (bound < 0 || listen(listener->fd, SOMAXCONN) < 0)
        return error_from_errno(error, "cannot listen at %s", path);
    listener->path = alloc_string(path);
    return 0;
}

void listener_close(struct listener *listener)
{
    if (listener->path)
        unlink(listener->path);
    free(listener->path);
    if (listener->fd >= 0)
        close(listener->fd);
    if (listener->lock >= 0)
        close(listener->lock);
}
