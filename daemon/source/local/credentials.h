/* Whom the calling thread is to the file system. No other thread is affected. */
#pragma once

#include "daemon/source/source.h"

/*
 * Takes on the uid and groups of `as`, and for anyone but root gives up every capability. A daemon
 * that may not change them serves its own uid as it is, and returns -EPERM for any other.
 */
int credentials_assume(const struct identity *as);
