/* Whether some paths fit in the cache, and what to do if they do not. */
#pragma once

#include <jansson.h>

#include "tools/featurectl/base/string_list.h"

/*
 * Adds "daemon", "data" and "verdict" to a survey of the machine that has "ranks". A daemon that
 * is running is the judge; without one, the settings that the user's own would start with are.
 * Returns an exit status, which is a failure only if something could not be measured.
 */
int verdict_reach(json_t *survey, const struct string_list *paths);
