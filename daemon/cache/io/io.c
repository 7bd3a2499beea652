#include "daemon/cache/io/io.h"

#include <assert.h>

#include "daemon/base/pool.h"
#include "proto/cpus.h"

enum { PARSE_THREADS = 8 }; /* so that a few slow files leave threads for the others */

static bool forget_a_table(struct heap_budget *budget)
{
    return heap_tables_forget_oldest(&container_of(budget, struct io, heap)->catalog->tables);
}

void io_init(struct io *io, struct catalog *catalog)
{
    *io = (struct io){.catalog = catalog, .gauge = {.catalog = catalog, .budget = &io->heap}};
    io->parallelism = parallelism_for(cpus_usable(), catalog->settings->connections);
    heap_budget_init(&io->heap, catalog->inbox, forget_a_table);
}

int io_start_parsers(struct io *io, struct error *error)
{
    const struct pool_options options = {.name = "parse", .threads = PARSE_THREADS};

    return pool_new(options, io->catalog->inbox, &io->parsers, error);
}

void io_close(struct io *io)
{
    assert(!io->unpopulated_bytes && !io->heap.used && !io->batched_bytes);
    pool_free(io->parsers);
}
