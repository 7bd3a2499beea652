/* Starts the user's own daemon: one, however many processes race, and tied to none of them. */
#pragma once

#include "client/call.h"
#include "client/connection/address.h"

/* Names the featurecached to prefer. `path` must last. */
void autostart_set_program(const char *path);

bool autostart_is_allowed(const struct address *address, const struct call *call);

/* Returns 0 once the socket is likely to answer. */
int autostart_run(const struct address *address, struct call *call);
