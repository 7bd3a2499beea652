#include "daemon/base/parallelism.h"

#include <sys/param.h>

enum {
    MIN_THREADS = 4,
    MAX_PAGE_THREADS = 32, /* each clears some GB a second */
    MIN_PIECES = 16,
    FILES_PER_PIECE = 32,
};

struct parallelism parallelism_for(unsigned cpus, unsigned connections)
{
    /* Allocating a page and receiving its bytes cost about the same, so each gets half. */
    unsigned half = MAX(cpus / 2, MIN_THREADS);
    unsigned page_threads = MIN(half, MAX_PAGE_THREADS);
    unsigned pieces = MAX(MAX(connections, page_threads), MIN_PIECES);
    uint64_t bytes_in_flight = (uint64_t)pieces * PARALLELISM_PIECE_SIZE;

    return (struct parallelism){
        .page_threads = page_threads,
        .nfs_read_threads = MIN(half, MAX(connections, 1)),
        .local_threads = pieces / 2,
        .remote_threads = pieces * 2,
        .bytes_in_flight = bytes_in_flight,
        .files_in_flight = pieces * FILES_PER_PIECE,
        .bytes_per_file = bytes_in_flight / 2,
    };
}
