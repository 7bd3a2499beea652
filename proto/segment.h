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
 *
 * A standalone segment has one record, and keeps that file's bytes in a second shared-memory file,
 * at offset 0 and of their exact size. A descriptor of that second file can stand in for the
 * source's. Its name is a label (proto/label.h).
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "proto/attributes.h"
#include "proto/pages.h"
#include "proto/version.h"

#define SEGMENT_MAGIC 0x544e454d47455346ULL /* "FSEGMENT" */

/* The `bytes_offset` of a standalone segment's record. Offsets from here on are in its second file.
 */
#define SEGMENT_STANDALONE_OFFSET (1ULL << 62)

enum {
    SEGMENT_FORMAT = 2,     /* 1 has the same layout, and older ids (proto/version.h) */
    SEGMENT_ALIGNMENT = 64, /* of the header, each block, file bytes and tables */
};

/* How a segment gets huge pages. */
enum segment_paging {
    PAGING_COLLAPSED, /* the daemon asks for each one, once it is reserved in full */
    PAGING_HUGE,      /* a page fault allocates one, so the segment grows by huge pages */
    /*
     * It must get none, so map it with MADV_NOHUGEPAGE. Otherwise khugepaged may round it up to a
     * huge page, which the daemon would not count.
     */
    PAGING_SMALL,
};

struct segment_header {
    uint64_t magic;
    uint32_t format;
    uint32_t id;
    uint32_t paging; /* release 0.1.0 leaves it 0 */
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
    char path[];           /* with links resolved; the attributes follow it */
};

/* Where a record's attributes are, counted from the start of the record. */
static inline uint64_t record_attributes_offset(const char *path)
{
    return (sizeof(struct record) + strlen(path) + 8) / 8 * 8;
}

/*
 * The attributes of the record at `offset` in its segment, or NULL. A record of format 1 has none:
 * its path is followed by zeros, and then by its bytes.
 */
const struct file_attributes *record_attributes(const struct record *record, uint64_t offset);

/* Maps `fd`, shared, at a huge-page boundary. NULL with errno set if it cannot. */
void *segment_map(int fd, uint64_t size, int protection);

/* A location names a record in one word. It is never 0, because segment ids start at 1. */
static inline uint64_t location_make(uint32_t segment_id, uint64_t offset)
{
    return (uint64_t)segment_id << 32 | offset / SEGMENT_ALIGNMENT;
}

/*
 * Set in the location of a standalone segment's record. Clients of version 0.1 cannot map such a
 * segment, and are never given such a location.
 */
#define LOCATION_STANDALONE (1ULL << 31)

static inline uint32_t location_segment(uint64_t location)
{
    return (uint32_t)(location >> 32);
}

static inline uint64_t location_offset(uint64_t location)
{
    return (location & (LOCATION_STANDALONE - 1)) * SEGMENT_ALIGNMENT;
}
