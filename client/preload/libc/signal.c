/* Notices signal handlers that the signal mask would not reveal to caller.c. It changes nothing. */
#include <signal.h>

#include "client/preload/caller.h"
#include "client/preload/libc/replace.h"

REPLACE(int, sigaction, int number, const struct sigaction *action, struct sigaction *before)
{
    if (action && action->sa_flags & SA_NODEFER)
        caller_expect_unmasked_handlers();
    return NEXT(sigaction)(number, action, before);
}

/* This is signal() in a program that is compiled as strict ISO C. */
REPLACE(sighandler_t, __sysv_signal, int number, sighandler_t handler)
{
    caller_expect_unmasked_handlers();
    return NEXT(__sysv_signal)(number, handler);
}
