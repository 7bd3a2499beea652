#include "daemon/arena/spare_segment.h"

#include <stdlib.h>

#include "daemon/base/pool.h"
#include "daemon/common/alloc.h"
#include "proto/clock.h"

/* The host's settings can change, and a probe fails if no huge page happens to be free. */
static const double PROBE_SECONDS = 5;

struct spare_segment {
    struct task task;
    struct arena *arena;
    uint64_t size;
    bool is_large;
    bool probes;
    bool is_ready;

    /* Only the worker may touch these until `is_ready` is set. */
    enum huge_pages huge_pages;
    struct segment_memory memory;
    struct error error;
};

static enum segment_paging choose_paging(enum huge_pages method, bool is_large)
{
    if (method == HUGE_PAGES_BY_COLLAPSE)
        return PAGING_COLLAPSED;
    return method == HUGE_PAGES_BY_FAULT && is_large ? PAGING_HUGE : PAGING_SMALL;
}

static void run_make(struct task *task)
{
    struct spare_segment *spare = container_of(task, struct spare_segment, task);
    struct segment_store *store = spare->arena->store;
    struct segment_memory *memory = &spare->memory;

    if (spare->probes)
        spare->huge_pages = huge_pages_probe(spare->arena->directory);
    memory->paging = choose_paging(spare->huge_pages, spare->is_large);
    if (store->create(store, segment_store_name(memory->id).text, spare->size, &memory->shm,
                      &spare->error) < 0)
        return;
    shm_interleave(&memory->shm);
    shm_advise(&memory->shm, memory->paging);
}

static void on_made(struct task *task)
{
    struct spare_segment *spare = container_of(task, struct spare_segment, task);

    spare->is_ready = true;
    spare->arena->huge_pages = spare->huge_pages;
    spare->arena->changed(spare->arena);
}

static void start_making(struct arena *arena, uint64_t size, bool is_large)
{
    arena->spare = alloc_one(struct spare_segment);
    *arena->spare = (struct spare_segment){
        .task = {.run = run_make, .done = on_made},
        .arena = arena,
        .size = size,
        .is_large = is_large,
        .probes = clock_now() - arena->probed_at > PROBE_SECONDS,
        .huge_pages = arena->huge_pages,
        .memory.id = ++arena->last_id,
    };
    if (arena->spare->probes)
        arena->probed_at = clock_now();
    pool_submit(arena->pages, &arena->spare->task, PRIORITY_URGENT);
}

bool spare_segment_is_ready(struct arena *arena, uint64_t size, bool is_large)
{
    const struct spare_segment *spare = arena->spare;

    if (spare && spare->is_ready &&
        (spare->size < size || spare->memory.paging != choose_paging(spare->huge_pages, is_large)))
        spare_segment_discard(arena);
    if (!arena->spare)
        start_making(arena, size, is_large);
    return arena->spare->is_ready;
}

int spare_segment_take(struct arena *arena, struct segment_memory *memory, struct error *error)
{
    *memory = arena->spare->memory;
    *error = arena->spare->error;
    free(arena->spare);
    arena->spare = NULL;
    return error->code;
}

void spare_segment_discard(struct arena *arena)
{
    struct segment_memory memory;
    struct error error;

    if (!arena->spare || !arena->spare->is_ready || spare_segment_take(arena, &memory, &error) < 0)
        return;
    arena->store->remove(arena->store, segment_store_name(memory.id).text);
    shm_clear(&memory.shm);
}
