/*
 * Who is at the other end of a socket. A group can deny access as well as give it, as with mode
 * 0604, so a caller whose groups are not known is refused, and never served with fewer.
 */
#pragma once

#include "daemon/source/source.h"

/*
 * `is_private` says that only the daemon's own user can open the socket. The pid is 0 if it is not
 * known. Free `identity->groups`, even after a failure.
 */
int caller_identify(int fd, bool is_private, struct identity *identity, pid_t *pid,
                    struct error *error);
