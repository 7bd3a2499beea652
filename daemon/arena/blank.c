#include "daemon/arena/blank.h"

#include <linux/mempolicy.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/base/pool.h"
#include "daemon/common/alloc.h"

enum { MAX_NUMA_NODES = 1024 };

struct blank {
    struct task task;
    struct arena *arena;
    uint32_t id;
    uint64_t size;
    bool is_ready;

    /* The worker's, until it is ready. */
    struct shm shm;
    struct error error;
};

/* Every rank reads every segment, so no node is the right one. */
static void interleave(const struct shm *shm)
{
    unsigned long nodes[MAX_NUMA_NODES / (8 * sizeof(unsigned long))];

    if (syscall(SYS_get_mempolicy, NULL, nodes, MAX_NUMA_NODES, NULL, MPOL_F_MEMS_ALLOWED) == 0)
        syscall(SYS_mbind, shm->base, shm->size, MPOL_INTERLEAVE, nodes, MAX_NUMA_NODES, 0);
}

static void run_make(struct task *task)
{
    struct blank *blank = container_of(task, struct blank, task);
    struct keeper *keeper = blank->arena->keeper;

    if (keeper->create(keeper, blank->id, blank->size, &blank->shm, &blank->error) == 0)
        interleave(&blank->shm);
}

static void on_made(struct task *task)
{
    struct blank *blank = container_of(task, struct blank, task);

    blank->is_ready = true;
    blank->arena->changed(blank->arena);
}

bool blank_is_ready(struct arena *arena, uint64_t size)
{
    if (arena->blank && arena->blank->size < size)
        blank_discard(arena);
    if (!arena->blank) {
        arena->blank = alloc_one(struct blank);
        arena->blank->task = (struct task){.run = run_make, .done = on_made};
        arena->blank->arena = arena;
        arena->blank->id = ++arena->last_id;
        arena->blank->size = size;
        pool_submit(arena->pages, &arena->blank->task);
    }
    return arena->blank->is_ready;
}

int blank_take(struct arena *arena, uint32_t *id, struct shm *shm, struct error *error)
{
    *id = arena->blank->id;
    *shm = arena->blank->shm;
    *error = arena->blank->error;
    free(arena->blank);
    arena->blank = NULL;
    return error->code;
}

void blank_discard(struct arena *arena)
{
    struct error error;
    struct shm shm;
    uint32_t id;

    if (!arena->blank || !arena->blank->is_ready || blank_take(arena, &id, &shm, &error) < 0)
        return;
    arena->keeper->forget(arena->keeper, id);
    shm_clear(&shm);
}
