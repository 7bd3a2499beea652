/*
 * This layer moves and parses the bytes of files. It does not decide which files are cached. This
 * struct holds what its operations share.
 */
#pragma once

#include "daemon/cache/catalog/catalog.h"
#include "daemon/cache/io/buffer_budget.h"

/* Bucket i counts reads that took at most LATENCY_BASE * 2^i seconds. The last counts the rest. */
enum { LATENCY_BUCKETS = 16 };
#define LATENCY_BASE 0.00025

struct latency_histogram {
    uint64_t buckets[LATENCY_BUCKETS + 1];
    double sum;
};

struct io {
    struct catalog *catalog;
    struct pool *parsers;
    uint64_t parse_limit; /* the most heap for parsing one file: for its bytes, or for its table */
    struct buffer_budget buffers;
    struct latency_histogram source_latency;

    /* Bytes that the arena counts as used, but for which transfers have not yet taken pages. */
    uint64_t unpopulated_bytes;
};

void io_init(struct io *io, struct catalog *catalog);
int io_start_parsers(struct io *io, struct error *error);
void io_close(struct io *io);

/* Sets the limit for parsing from the memory that the host has available. */
void io_set_available_memory(struct io *io, uint64_t bytes);
