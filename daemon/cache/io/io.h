/*
 * This layer moves and parses the bytes of files. It does not decide which files are cached. This
 * struct holds what its operations share.
 */
#pragma once

#include "daemon/base/parallelism.h"
#include "daemon/cache/catalog/catalog.h"
#include "daemon/cache/io/memory_gauge.h"

/* Bucket i counts reads that took at most LATENCY_BASE * 2^i seconds. The last counts the rest. */
enum { LATENCY_BUCKETS = 16 };
#define LATENCY_BASE 0.00025

struct latency_histogram {
    uint64_t buckets[LATENCY_BUCKETS + 1];
    double sum;
};

struct io {
    struct catalog *catalog;
    struct parallelism parallelism;
    struct pool *parsers;
    struct heap_budget heap;
    struct memory_gauge gauge;
    uint64_t batched_bytes; /* see MAX_PARSED_BYTES in fill/open_batch.c */
    struct latency_histogram source_latency;

    /* Bytes that the arena counts as used, but for which transfers have not yet taken pages. */
    uint64_t unpopulated_bytes;
};

void io_init(struct io *io, struct catalog *catalog);
int io_start_parsers(struct io *io, struct error *error);
void io_close(struct io *io);
