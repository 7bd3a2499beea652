#include "daemon/cache/fill/room.h"

void room_init(struct room *room, struct catalog *catalog, struct repack_queue *repacks)
{
    *room = (struct room){.catalog = catalog, .repacks = repacks};
}

void room_measure(struct room *room, uint64_t available, const struct io *io)
{
    struct arena *arena = room->catalog->arena;
    uint64_t occupied = arena->used - MIN(io->unpopulated_bytes, arena->used);
    uint64_t reserve = room->catalog->settings->reserve;

    room->available = available;
    room->heap_slack = io->gauge.recent - io->gauge.resident;

    uint64_t host_ceiling = MAX(occupied + available + io->gauge.resident, reserve) - reserve;
    uint64_t store_ceiling = MAX(arena->used, occupied + arena->store->free_space(arena->store));
    room->ceiling = MIN(host_ceiling, store_ceiling);
    room->repacks->limit = room_limit(room);
}

uint64_t room_limit(const struct room *room)
{
    return MIN(room->catalog->settings->capacity, room->ceiling);
}

uint64_t room_overhead(const struct room *room)
{
    return segment_overhead(room->catalog->arena, room->catalog->settings->capacity);
}

uint64_t room_lasting_use(const struct room *room)
{
    return room->catalog->arena->used - arena_releasing(room->catalog->arena);
}

void room_begin_fill(struct room *room, uint64_t table_headroom)
{
    room->fills_in_flight++;
    room->table_headroom += table_headroom;
}

void room_end_fill(struct room *room, uint64_t table_headroom)
{
    room->fills_in_flight--;
    room->table_headroom -= table_headroom;
}
