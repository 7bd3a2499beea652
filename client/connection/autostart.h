/*
 * Starts the user's own daemon. Only one starts, even if many processes try at once, and it keeps
 * running after they exit.
 */
#pragma once

#include "client/call.h"
#include "client/connection/address.h"

/* Sets the path of the featurecached to start. `path` is not copied, so it must stay valid. */
void autostart_set_program(const char *path);

bool autostart_is_allowed(const struct address *address, const struct call *call);

/* Returns 0 once the socket is likely to answer. */
int autostart_run(const struct address *address, struct call *call);
