/* Shared memory that can be handed to a client. */
#pragma once

#include <stdint.h>

#include "proto/error.h"
#include "proto/segment.h"

/* Owns its fd and its mapping. Empty when `base` is NULL. */
struct shm {
    void *base;
    uint64_t size;
    int fd;
};

enum shm_writer {
    SHM_DAEMON_WRITES, /* only through `base`: not even root can write through the fd */
    SHM_CLIENT_WRITES,
};

/* A memfd whose size is sealed, so that nobody's mapping of it can raise SIGBUS. */
int shm_create(const char *name, uint64_t size, enum shm_writer writer, struct shm *shm,
               struct error *error);

/* Maps `fd` at a huge-page boundary. Takes ownership of the fd, and closes it on failure. */
int shm_map(int fd, uint64_t size, int protection, struct shm *shm, struct error *error);

/* Spreads its pages evenly over the NUMA nodes, because every rank reads every segment. */
void shm_interleave(const struct shm *shm);

/* Tells the kernel whether a page fault should allocate a huge page. */
void shm_advise(const struct shm *shm, enum segment_paging paging);

void shm_clear(struct shm *shm);
