/*
 * How much fetching goes on at once. The least values fill a 10 Gbit port. They grow with the CPUs
 * that the daemon may use, and with --connections.
 */
#pragma once

#include <stdint.h>

/* The most that one page thread prepares at a time, and that one request to a source reads. */
enum { PARALLELISM_PIECE_SIZE = 8 << 20 };

struct parallelism {
    unsigned page_threads;
    unsigned nfs_read_threads; /* for all exports together */
    unsigned local_threads;    /* for the reads of one local mount, and as many for its lookups */
    unsigned remote_threads;   /* the same, for a remote mount that is read through the kernel */

    /* For each of the scheduler's queues. */
    uint64_t bytes_in_flight;
    unsigned files_in_flight;

    uint64_t bytes_per_file; /* in flight */
};

struct parallelism parallelism_for(unsigned cpus, unsigned connections);
