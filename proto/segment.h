/*
 * A segment is a sealed shared-memory file: a header, and then blocks with no gaps. The daemon only
 * appends, and never reuses a byte. So the bytes that a client has mapped never change.
 *
 *   segment_header | record, path, file bytes | record, ... | table block | ... | zeros
 *
 * A cached file takes two blocks, because the size of its table is known only after parsing. A
 * block's length is written when the block is reserved, and a record's commit word is written last.
 * So after a crash, the next daemon can skip the unfinished blocks.
 *
 * The segment's file is longer than its blocks, and reading a hole allocates memory. Read only
 * committed records.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "proto/version.h"

#define SEGMENT_MAGIC 0x544e454d47455346ULL /* "FSEGMENT" */

enum {
    SEGMENT_FORMAT = 1,
    SEGMENT_ALIGNMENT = 64,      /* of the header, each block, file bytes and tables */
    SEGMENT_HUGE_PAGE = 2 << 20, /* map a segment at a multiple of this to get its huge pages */
};

struct segment_header {
    uint64_t magic;
    uint32_t format;
    uint32_t id;
};

enum block_kind {
    BLOCK_RECORD = 1,
    BLOCK_TABLE = 2,
};

struct block {
    uint64_t length; /* to the next block; 0 ends the segment */
    uint32_t kind;
    _Atomic uint32_t committed;
};

/* Offsets count from the start of the segment. */
struct record {
    struct block block;
    struct file_version version;
    int64_t fetched_ns; /* wall clock */
    uint64_t bytes_offset;
    uint64_t table_offset; /* of a `struct table` */
    char path[];           /* with links resolved */
};

/* Maps `fd`, shared, at a huge-page boundary. NULL with errno set if it cannot. */
void *segment_map(int fd, uint64_t size, int protection);

/* A location names a record in one word. It is never 0, because segment ids start at 1. */
static inline uint64_t location_make(uint32_t segment_id, uint64_t offset)
{
    return (uint64_t)segment_id << 32 | offset / SEGMENT_ALIGNMENT;
}

static inline uint32_t location_segment(uint64_t location)
{
    return (uint32_t)(location >> 32);
}

static inline uint64_t location_offset(uint64_t location)
{
    return (location & UINT32_MAX) * SEGMENT_ALIGNMENT;
}
