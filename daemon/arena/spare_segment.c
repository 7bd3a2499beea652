#include "daemon/arena/spare_segment.h"

#include <stdlib.h>

#include "daemon/base/pool.h"
#include "daemon/common/alloc.h"

struct spare_segment {
    struct task task;
    struct arena *arena;
    uint32_t id;
    uint64_t size;
    bool is_ready;

    /* Only the worker may touch these until `is_ready` is set. */
    struct shm shm;
    struct error error;
};

static void run_make(struct task *task)
{
    struct spare_segment *spare = container_of(task, struct spare_segment, task);
    struct segment_store *store = spare->arena->store;

    if (store->create(store, segment_store_name(spare->id).text, spare->size, &spare->shm,
                      &spare->error) == 0)
        shm_interleave(&spare->shm);
}

static void on_made(struct task *task)
{
    struct spare_segment *spare = container_of(task, struct spare_segment, task);

    spare->is_ready = true;
    spare->arena->changed(spare->arena);
}

bool spare_segment_is_ready(struct arena *arena, uint64_t size)
{
    if (arena->spare && arena->spare->size < size)
        spare_segment_discard(arena);
    if (!arena->spare) {
        arena->spare = alloc_one(struct spare_segment);
        arena->spare->task = (struct task){.run = run_make, .done = on_made};
        arena->spare->arena = arena;
        arena->spare->id = ++arena->last_id;
        arena->spare->size = size;
        pool_submit(arena->pages, &arena->spare->task, PRIORITY_URGENT);
    }
    return arena->spare->is_ready;
}

int spare_segment_take(struct arena *arena, uint32_t *id, struct shm *shm, struct error *error)
{
    *id = arena->spare->id;
    *shm = arena->spare->shm;
    *error = arena->spare->error;
    free(arena->spare);
    arena->spare = NULL;
    return error->code;
}

void spare_segment_discard(struct arena *arena)
{
    struct error error;
    struct shm shm;
    uint32_t id;

    if (!arena->spare || !arena->spare->is_ready ||
        spare_segment_take(arena, &id, &shm, &error) < 0)
        return;
    arena->store->remove(arena->store, segment_store_name(id).text);
    shm_clear(&shm);
}
