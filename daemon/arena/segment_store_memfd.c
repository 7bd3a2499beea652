/*
 * systemd keeps a duplicate of each fd that we store, and passes them all to the next daemon. It
 * cannot replace an fd atomically. So each saved state gets a new number, and the state with the
 * highest number is the valid one.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/arena/segment_store.h"
#include "daemon/base/list.h"
#include "daemon/base/log.h"
#include "daemon/common/alloc.h"

#define STATE_PREFIX "featurecache-state-"

struct memfd_store {
    struct segment_store store;
    uint64_t state_number; /* of the state that is stored, or 0 */
};

static int store_fd(int fd, const char *name)
{
    char *message = alloc_printf("FDSTORE=1\nFDPOLL=0\nFDNAME=%s", name);
    int status = sd_pid_notify_with_fds(0, 0, message, &fd, 1);

    free(message);
    return status;
}

static void remove_state(uint64_t number)
{
    sd_notifyf(0, "FDSTOREREMOVE=1\nFDNAME=" STATE_PREFIX "%" PRIu64, number);
}

static int create(struct segment_store *store, const char *name, uint64_t size, struct shm *shm,
                  struct error *error)
{
    if (shm_create(name, size, SHM_DAEMON_WRITES, shm, error) < 0)
        return error->code;

    int status = store_fd(shm->fd, name);
    if (status < 0)
        log_warning("%s will not survive a restart: %s", name, strerror(-status));
    return 0;
}

static void remove_segment(struct segment_store *store, const char *name)
{
    sd_notifyf(0, "FDSTOREREMOVE=1\nFDNAME=%s", name);
}

static int save(struct segment_store *store, const char *state, size_t size, struct error *error)
{
    struct memfd_store *self = container_of(store, struct memfd_store, store);
    char *name = alloc_printf(STATE_PREFIX "%" PRIu64, self->state_number + 1);
    int fd = memfd_create(name, MFD_CLOEXEC);
    int status = fd >= 0 && write(fd, state, size) == (ssize_t)size ? store_fd(fd, name) : -errno;

    free(name);
    if (fd >= 0)
        close(fd);
    if (status < 0)
        return error_set(error, status, "cannot give systemd the state: %s", strerror(-status));
    remove_state(self->state_number++);
    return 0;
}

static uint64_t free_space(struct segment_store *store)
{
    return INT64_MAX;
}

static void free_store(struct segment_store *store)
{
    free(container_of(store, struct memfd_store, store));
}

static void inherit_state(struct memfd_store *self, struct stored_fds *stored, uint64_t number,
                          int fd)
{
    bool is_newer = number > self->state_number;
    int older_fd = is_newer ? stored->state_fd : fd;

    if (older_fd >= 0) {
        remove_state(is_newer ? self->state_number : number);
        close(older_fd);
    }
    if (is_newer) {
        self->state_number = number;
        stored->state_fd = fd;
    }
}

struct segment_store *segment_store_open_memfd(struct stored_fds *stored)
{
    struct memfd_store *self = alloc_one(struct memfd_store);
    char **names = NULL;
    int count = sd_listen_fds_with_names(0, &names);

    self->store = (struct segment_store){
        create, remove_segment, getenv("NOTIFY_SOCKET") ? save : NULL, free_space, free_store};
    *stored = (struct stored_fds){.state_fd = -1};
    for (int i = 0; i < count; i++) {
        int fd = SD_LISTEN_FDS_START + i;

        if (segment_store_knows_name(names[i]))
            stored_fds_add(stored, names[i], fd);
        else if (strncmp(names[i], STATE_PREFIX, strlen(STATE_PREFIX)) == 0)
            inherit_state(self, stored, strtoull(names[i] + strlen(STATE_PREFIX), NULL, 10), fd);
        free(names[i]);
    }
    free(names);
    return &self->store;
}
