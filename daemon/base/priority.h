/* How soon a piece of work is needed. Every queue in the daemon orders its work by this. */
#pragma once

enum priority {
    PRIORITY_BACKGROUND, /* no client is waiting for it, as in a warm */
    PRIORITY_URGENT,     /* a client is waiting for it, or it is short and other work needs it */
};

enum { PRIORITY_COUNT = PRIORITY_URGENT + 1 };
