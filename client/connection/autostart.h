/*
 * Starts the user's own daemon. Only one starts, even if many processes try at once, and it keeps
 * running after they exit.
 */
#pragma once

#include "client/call.h"
#include "client/connection/address.h"

/* Sets the path of the featurecached to start. `path` is not copied, so it must stay valid. */
void autostart_set_program(const char *path);

/*
 * Writes the featurecached to run to `program`, which has PATH_MAX bytes: the one that was set, or
 * else the one beside this executable, or else a bare name to look up in PATH.
 */
void autostart_find_program(char *program);

bool autostart_is_allowed(const struct address *address, const struct call *call);

/* Returns 0 once the socket is likely to answer. */
int autostart_run(const struct address *address, struct call *call);
