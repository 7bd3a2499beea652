/*
 * One request and its reply, on a link. If this process has mounts of its own that seem to show the
 * daemon's sources, the daemon first has it stat() each of them (WIRE_MOUNTS in proto/wire.h).
 */
#pragma once

#include "client/connection/link.h"

int exchange_run(struct link *link, enum wire_type type, const void *body, size_t size,
                 struct link_reply *reply, struct call *call);
