/* Whether some paths fit in the cache, and what to do if they do not. */
#pragma once

#include <jansson.h>

#include "tools/featurectl/base/path_list.h"

/*
 * Adds "daemon", "data" and "verdict" to a survey of the machine, which must have "ranks". It uses
 * the capacity of the running daemon, or else the settings that the user's own daemon would start
 * with. Returns an exit status, which is a failure only if something could not be measured.
 */
int verdict_reach(json_t *survey, const struct string_list *paths);
