/*
 * How much memory the arena may use. That is the capacity, or less if the host is short of memory:
 * the kernel cannot reclaim the arena, so the cache must leave the host's reserve free by itself.
 */
#pragma once

#include "daemon/cache/fill/repack_queue.h"
#include "daemon/cache/io/io.h"

struct room {
    struct catalog *catalog;
    struct repack_queue *repacks;
    uint64_t available;  /* on the host, at the last room_measure() */
    uint64_t ceiling;    /* the size that the arena could reach and still leave the reserve free */
    uint64_t heap_slack; /* heap that was claimed lately, and that `ceiling` may have missed */
    bool is_exceeded;    /* at the last eviction_enforce_limit() */

    /*
     * The size of a file's table is known only after the file is fetched and parsed. So some room
     * is kept free for the tables of the fills in flight. It is a guess, and is not reserved.
     */
    unsigned fills_in_flight;
    uint64_t table_headroom;

    /* For fair_share.c. */
    uint64_t kept_bytes;
    double kept_until;
};

void room_init(struct room *room, struct catalog *catalog, struct repack_queue *repacks);

/* `available` is what the host says. The heap that `io` is using counts as available too. */
void room_measure(struct room *room, uint64_t available, const struct io *io);

uint64_t room_limit(const struct room *room);

/* The most by which the memory for a file can exceed its footprint. */
uint64_t room_overhead(const struct room *room);

/* What the arena will use once clients have unmapped the segments that were just retired. */
uint64_t room_lasting_use(const struct room *room);

void room_begin_fill(struct room *room, uint64_t table_headroom);
void room_end_fill(struct room *room, uint64_t table_headroom);
