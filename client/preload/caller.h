/*
 * open() and stat() may be called from anywhere, but the client library allocates memory, takes
 * locks and needs some stack. This finds the places where it must not be called.
 */
#pragma once

#include <stdbool.h>

void caller_init(void);

/* Call it when the program sets a signal handler that runs with its signal unblocked. */
void caller_expect_unmasked_handlers(void);

/*
 * False in a signal handler, in a child of vfork() or _Fork(), after a change of user, and on a
 * stack that is nearly full. It is async-signal-safe.
 */
bool caller_is_safe(void);
