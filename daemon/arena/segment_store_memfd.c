/*
 * systemd keeps a duplicate of each fd that we store, and passes them all to the next daemon. It
 * cannot replace an fd atomically. So each saved state gets a new number, and the state with the
 * highest number is the valid one.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/arena/fd_store.h"
#include "daemon/arena/segment_store.h"
#include "daemon/base/list.h"
#include "daemon/common/alloc.h"
#include "proto/fd.h"

#define STATE_PREFIX "featurecache-state-"

struct memfd_store {
    struct segment_store store;
    struct fd_store *segments;
    uint64_t state_number; /* of the state that is stored, or 0 */
};

struct state_name {
    char text[sizeof STATE_PREFIX "18446744073709551615"];
};

static struct state_name state_name(uint64_t number)
{
    struct state_name name;

    snprintf(name.text, sizeof name.text, STATE_PREFIX "%" PRIu64, number);
    return name;
}

static struct fd_store *segments_of(struct segment_store *store)
{
    return container_of(store, struct memfd_store, store)->segments;
}

static int create(struct segment_store *store, const char *name, uint64_t size, struct shm *shm,
                  struct error *error)
{
    if (shm_create(name, size, SHM_DAEMON_WRITES, shm, error) < 0)
        return error->code;
    fd_store_add(segments_of(store), name, shm->fd);
    return 0;
}

static void remove_segment(struct segment_store *store, const char *name)
{
    fd_store_remove(segments_of(store), name);
}

static int save(struct segment_store *store, const char *state, size_t size, struct error *error)
{
    struct memfd_store *self = container_of(store, struct memfd_store, store);
    struct state_name name = state_name(self->state_number + 1);
    int fd = memfd_create(name.text, MFD_CLOEXEC);
    int status =
        fd >= 0 && write(fd, state, size) == (ssize_t)size ? fd_store_send(name.text, fd) : -errno;

    if (fd >= 0)
        close(fd);
    if (status < 0)
        return error_set(error, status, "cannot give systemd the state: %s", strerror(-status));
    fd_store_withdraw(state_name(self->state_number++).text);
    return 0;
}

static uint64_t free_space(struct segment_store *store)
{
    return INT64_MAX;
}

static void free_store(struct segment_store *store)
{
    fd_store_free(segments_of(store));
    free(container_of(store, struct memfd_store, store));
}

static void inherit_state(struct memfd_store *self, struct stored_fds *stored, uint64_t number,
                          int fd)
{
    bool is_newer = number > self->state_number;
    int older_fd = is_newer ? stored->state_fd : fd;

    if (older_fd >= 0) {
        fd_store_withdraw(state_name(is_newer ? self->state_number : number).text);
        close(older_fd);
    }
    if (is_newer) {
        self->state_number = number;
        stored->state_fd = fd;
    }
}

static void inherit_segment(struct memfd_store *self, struct stored_fds *stored, const char *alias,
                            int fd)
{
    char buffer[PATH_MAX];
    const char *name = fd_name(fd, buffer);

    if (name && segment_store_knows_name(name) && fd_store_inherit(self->segments, name, alias))
        stored_fds_add(stored, name, fd);
}

/*
 * Release 0.1.0 stored a segment under its real name, which takes the space of several aliases.
 * systemd ignores an fd that it already has, so that name must go first.
 */
static void inherit_unaliased(struct memfd_store *self, struct stored_fds *stored, const char *name,
                              int fd)
{
    if (fd_store_withdraw(name) == 0)
        fd_store_add(self->segments, name, fd);
    stored_fds_add(stored, name, fd);
}

struct segment_store *segment_store_open_memfd(struct stored_fds *stored)
{
    struct memfd_store *self = alloc_one(struct memfd_store);
    char **names = NULL;
    int count = sd_listen_fds_with_names(0, &names);

    self->store = (struct segment_store){
        create, remove_segment, getenv("NOTIFY_SOCKET") ? save : NULL, free_space, free_store};
    self->segments = fd_store_new();
    *stored = (struct stored_fds){.state_fd = -1};
    for (int i = 0; i < count; i++) {
        int fd = SD_LISTEN_FDS_START + i;

        if (strncmp(names[i], STATE_PREFIX, strlen(STATE_PREFIX)) == 0)
            inherit_state(self, stored, strtoull(names[i] + strlen(STATE_PREFIX), NULL, 10), fd);
        else
            inherit_segment(self, stored, names[i], fd);
    }
    /* These come second, when it is known which aliases are taken. */
    for (int i = 0; i < count; i++) {
        if (segment_store_knows_name(names[i]))
            inherit_unaliased(self, stored, names[i], SD_LISTEN_FDS_START + i);
        free(names[i]);
    }
    free(names);
    return &self->store;
}
