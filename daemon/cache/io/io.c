#include "daemon/cache/io/io.h"

#include <assert.h>

#include "daemon/base/pool.h"

enum {
    PARSE_THREADS = 8, /* so that a few slow files leave threads for the others */
    MIN_PARSE_LIMIT = 64 << 20,
};

void io_init(struct io *io, struct catalog *catalog)
{
    *io = (struct io){.catalog = catalog, .parse_limit = MIN_PARSE_LIMIT};
    buffer_budget_init(&io->buffers, catalog->inbox);
}

int io_start_parsers(struct io *io, struct error *error)
{
    const struct pool_options options = {.name = "parse", .threads = PARSE_THREADS};

    return pool_new(options, io->catalog->inbox, &io->parsers, error);
}

void io_close(struct io *io)
{
    assert(!io->unpopulated_bytes && !io->buffers.used);
    pool_free(io->parsers);
}

void io_set_available_memory(struct io *io, uint64_t bytes)
{
    io->parse_limit = MAX(bytes / PARSE_THREADS, MIN_PARSE_LIMIT);
}
