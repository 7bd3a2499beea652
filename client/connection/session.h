/*
 * Each process has one session with the daemon, and the daemon keeps the index up to date while it
 * lasts. A background thread, the unmapper, unmaps the segments that the daemon retires, even while
 * the program makes no call to the library.
 *
 * A session ends when the daemon dies or replaces the index, and in a forked child. The next call
 * opens a new one. Until that succeeds, reads use the old index and its segments.
 */
#pragma once

#include "client/connection/link.h"
#include "client/memory/mapping_table.h"

struct session_peer {
    struct address address;
    uint64_t instance;
};

/*
 * Opens a new session if the last one has ended. It tries once, for at most a second, and does not
 * start a daemon.
 */
int session_renew(struct session_peer *peer, struct call *call);

/* Maps the segments of a WIRE_SEGMENTS reply. */
int session_map(uint64_t instance, const struct wire_segment *segments, const struct link *link,
                struct call *call);
