/*
 * systemd holds a duplicate of each fd that we store, and passes them all to the next daemon. It
 * cannot replace an fd in one step, so each state gets a new number, and the highest one counts.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/arena/keeper.h"
#include "daemon/base/list.h"
#include "daemon/base/log.h"
#include "daemon/common/alloc.h"

#define STATE_PREFIX "featurecache-state-"

struct memfd_keeper {
    struct keeper keeper;
    uint64_t state_number; /* of the state that is stored, or 0 */
};

static int store(int fd, const char *name)
{
    char *message = alloc_printf("FDSTORE=1\nFDPOLL=0\nFDNAME=%s", name);
    int status = sd_pid_notify_with_fds(0, 0, message, &fd, 1);

    free(message);
    return status;
}

static void forget_state(uint64_t number)
{
    sd_notifyf(0, "FDSTOREREMOVE=1\nFDNAME=" STATE_PREFIX "%" PRIu64, number);
}

static int create(struct keeper *keeper, uint32_t id, uint64_t size, struct shm *shm,
                  struct error *error)
{
    if (shm_create(keeper_name(id).text, size, SHM_DAEMON_WRITES, shm, error) < 0)
        return error->code;

    int status = store(shm->fd, keeper_name(id).text);
    if (status < 0)
        log_warning("segment %u will not survive a restart: %s", id, strerror(-status));
    return 0;
}

static void forget(struct keeper *keeper, uint32_t id)
{
    sd_notifyf(0, "FDSTOREREMOVE=1\nFDNAME=%s", keeper_name(id).text);
}

static int save(struct keeper *keeper, const char *state, size_t size, struct error *error)
{
    struct memfd_keeper *self = container_of(keeper, struct memfd_keeper, keeper);
    char *name = alloc_printf(STATE_PREFIX "%" PRIu64, self->state_number + 1);
    int fd = memfd_create(name, MFD_CLOEXEC);
    int status = fd >= 0 && write(fd, state, size) == (ssize_t)size ? store(fd, name) : -errno;

    free(name);
    if (fd >= 0)
        close(fd);
    if (status < 0)
        return error_set(error, status, "cannot give systemd the state: %s", strerror(-status));
    forget_state(self->state_number++);
    return 0;
}

static uint64_t room(struct keeper *keeper)
{
    return INT64_MAX;
}

static void free_keeper(struct keeper *keeper)
{
    free(container_of(keeper, struct memfd_keeper, keeper));
}

static void inherit_state(struct memfd_keeper *self, struct legacy *legacy, uint64_t number, int fd)
{
    bool is_newer = number > self->state_number;
    int older_fd = is_newer ? legacy->state_fd : fd;

    if (older_fd >= 0) {
        forget_state(is_newer ? self->state_number : number);
        close(older_fd);
    }
    if (is_newer) {
        self->state_number = number;
        legacy->state_fd = fd;
    }
}

struct keeper *keeper_open_memfd(struct legacy *legacy)
{
    struct memfd_keeper *self = alloc_one(struct memfd_keeper);
    char **names = NULL;
    int count = sd_listen_fds_with_names(0, &names);

    self->keeper =
        (struct keeper){create, forget, getenv("NOTIFY_SOCKET") ? save : NULL, room, free_keeper};
    *legacy = (struct legacy){.state_fd = -1};
    for (int i = 0; i < count; i++) {
        uint32_t id = keeper_parse_name(names[i]);
        int fd = SD_LISTEN_FDS_START + i;

        if (id)
            legacy_add(legacy, id, fd);
        else if (strncmp(names[i], STATE_PREFIX, strlen(STATE_PREFIX)) == 0)
            inherit_state(self, legacy, strtoull(names[i] + strlen(STATE_PREFIX), NULL, 10), fd);
        free(names[i]);
    }
    free(names);
    return &self->keeper;
}
