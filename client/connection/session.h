/*
 * The process's one session with the daemon, which keeps its index alive, and the unmapper thread,
 * which unmaps what the daemon retires even while the program does something else.
 *
 * A session ends when the daemon dies or replaces the index, and in a forked child. It is renewed
 * at the next use. Until that works, the old index and its segments go on serving reads.
 */
#pragma once

#include "client/connection/link.h"
#include "client/memory/mapping_table.h"

struct session_peer {
    struct address address;
    uint64_t instance;
};

/* One try, of at most a second, at making the session current. Starts no daemon. */
int session_renew(struct session_peer *peer, struct call *call);

/* Maps the segments of a WIRE_SEGMENTS reply. */
int session_map(uint64_t instance, const struct wire_segment *segments, const struct link *link,
                struct call *call);
