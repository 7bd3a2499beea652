/*
 * The three shared pages that let a client read a cached file with no system call.
 *
 * The index maps a path to a record. Each principal (a uid, its groups and a mount namespace) has
 * its own, which clients can only read. A path is in it only if that principal may read the file.
 *
 * The live set, which is also read-only, says which segments the daemon has not retired.
 *
 * The report is the only page that a client writes. The daemon uses it only as a hint.
 */
#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/path.h"

/* The hash is written once, `low` last. The location changes, and is 0 while unpublished. */
struct index_slot {
    _Atomic uint64_t low;
    uint64_t high;
    _Atomic uint64_t location;
};

/* Open addressing, at most half full. An index is replaced, never grown. */
struct index_page {
    /*
     * A robust mutex. The daemon's loop thread holds it for as long as this index is current. If
     * the daemon dies, the kernel clears the owner's id in the mutex's first word.
     */
    union {
        pthread_mutex_t mutex;
        _Atomic uint32_t word;
        char size[64];
    } liveness;
    uint64_t slot_mask;
    struct index_slot slots[];
};

static inline bool index_page_is_current(const struct index_page *page)
{
    return atomic_load_explicit(&page->liveness.word, memory_order_acquire) & FUTEX_TID_MASK;
}

/* The position of the slot that holds `hash`, or of the empty one where it would go. */
static inline uint64_t index_page_probe(const struct index_page *page, struct path_hash hash,
                                        bool *found)
{
    for (uint64_t at = hash.high & page->slot_mask;; at = (at + 1) & page->slot_mask) {
        /* Acquire: a reader that sees `low` sees `high`. */
        uint64_t low = atomic_load_explicit(&page->slots[at].low, memory_order_acquire);

        *found = low == hash.low && page->slots[at].high == hash.high;
        if (*found || !low)
            return at;
    }
}

/*
 * A record in a standalone segment (proto/segment.h) is listed under this hash and not under its
 * path's own, so that clients which cannot map it do not find it.
 */
static inline struct path_hash index_standalone_hash(struct path_hash hash)
{
    return (struct path_hash){hash.low, ~hash.high};
}

/* The location that is listed under a hash, or 0. */
static inline uint64_t index_page_find(const struct index_page *page, struct path_hash hash)
{
    bool found;
    uint64_t at = index_page_probe(page, hash, &found);

    /* Acquire: a reader that sees a location sees the record's bytes. */
    return found ? atomic_load_explicit(&page->slots[at].location, memory_order_acquire) : 0;
}

enum { LIVE_SET_BITS = 1 << 20 };

struct live_set_page {
    _Atomic uint32_t retirements; /* a futex, woken after a segment's bit is cleared */
    _Atomic uint64_t bits[LIVE_SET_BITS / 64];
};

static inline bool live_set_page_contains(const struct live_set_page *page, uint32_t segment_id)
{
    uint32_t bit = segment_id % LIVE_SET_BITS;

    return atomic_load_explicit(&page->bits[bit / 64], memory_order_relaxed) >> bit % 64 & 1;
}

enum {
    REPORT_MARKS = 1024,
    REPORT_VIEW_SLOTS = 2048,
};

struct report_page {
    _Atomic uint64_t hits;         /* reads served from a mapped segment, ever */
    _Atomic uint64_t mapped_bytes; /* the `used` of each segment that is mapped now */
    /*
     * Each segment comes with a position in this array. A read sets that byte, and the daemon
     * clears it.
     */
    _Atomic uint8_t touched[REPORT_MARKS];
    /*
     * At a segment's id, modulo the size: 1 while the process has a view of the segment, so that
     * evicting it would free nothing. A client of release 0.1.0 leaves these at 0.
     */
    _Atomic uint8_t viewed[REPORT_VIEW_SLOTS];
};

/* The page of a 0.1.0 daemon ends before `viewed`. A write past its first 4 KiB would be SIGBUS. */
_Static_assert(sizeof(struct report_page) <= 4096, "the report must fit in one page");
