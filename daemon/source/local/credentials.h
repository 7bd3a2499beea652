/* The credentials that the calling thread uses for file access. No other thread is affected. */
#pragma once

#include "daemon/source/source.h"

/*
 * Switches to the uid and groups of `as`. Unless that is root, it also drops every capability. A
 * daemon that is not allowed to switch keeps its own credentials for its own uid, and returns
 * -EPERM for any other uid.
 */
int credentials_assume(const struct identity *as);
