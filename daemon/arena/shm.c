#include "daemon/arena/shm.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_NUMA_NODES = 1024 };

int shm_map(int fd, uint64_t size, int protection, struct shm *shm, struct error *error)
{
    *shm = (struct shm){.base = segment_map(fd, size, protection), .size = size, .fd = fd};
    if (shm->base)
        return 0;
    error_from_errno(error, "cannot map shared memory");
    close(fd);
    return error->code;
}

int shm_create(const char *name, uint64_t size, enum shm_writer writer, struct shm *shm,
               struct error *error)
{
    int seals = F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL;
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0)
        return error_from_errno(error, "cannot create shared memory");
    if (ftruncate(fd, (off_t)size) < 0) {
        error_from_errno(error, "cannot size shared memory");
        close(fd);
        return error->code;
    }
    if (shm_map(fd, size, PROT_READ | PROT_WRITE, shm, error) < 0)
        return error->code;

    /*
     * The seals come after the mapping, because F_SEAL_FUTURE_WRITE leaves existing mappings
     * writable.
     */
    if (writer == SHM_DAEMON_WRITES)
        seals |= F_SEAL_FUTURE_WRITE;
    if (fcntl(fd, F_ADD_SEALS, seals) < 0) {
        if (errno == EINVAL)
            error_set(error, -ENOSYS,
                      "this kernel cannot seal shared memory with F_SEAL_FUTURE_WRITE: "
                      "featurecached needs Linux 5.1 or later");
        else
            error_from_errno(error, "cannot seal shared memory");
        shm_clear(shm);
        return error->code;
    }
    return 0;
}

void shm_interleave(const struct shm *shm)
{
    unsigned long nodes[MAX_NUMA_NODES / (8 * sizeof(unsigned long))];

    if (syscall(SYS_get_mempolicy, NULL, nodes, MAX_NUMA_NODES, NULL, MPOL_F_MEMS_ALLOWED) == 0)
        syscall(SYS_mbind, shm->base, shm->size, MPOL_INTERLEAVE, nodes, MAX_NUMA_NODES, 0);
}

void shm_advise(const struct shm *shm, enum segment_paging paging)
{
    if (paging != PAGING_COLLAPSED)
        madvise(shm->base, shm->size, paging == PAGING_HUGE ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void shm_clear(struct shm *shm)
{
    if (!shm->base)
        return;
    munmap(shm->base, shm->size);
    close(shm->fd);
    shm->base = NULL;
}
