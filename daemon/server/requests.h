/* One handler for each type of request (proto/wire.h). Each replies exactly once, now or later. */
#pragma once

#include "daemon/server/peer.h"

void requests_handle(struct peer *peer);

void request_open(struct peer *peer);
void request_read(struct peer *peer);
void request_stat(struct peer *peer);
void request_list(struct peer *peer);
void request_control(struct peer *peer);
void request_claim(struct peer *peer);
void request_store(struct peer *peer);
void request_release(struct peer *peer);
void request_mounts(struct peer *peer);

/* Whether the daemon has a question about the mounts of the peer, which must be able to answer. */
bool request_awaits_mounts(const struct peer *peer);
