/*
 * The helper threads for large copies. They start when they are first needed, and sleep between
 * jobs. A caller never waits for a helper to join its job. It waits only for helpers that have
 * joined to finish.
 */
#pragma once

enum { COPY_POOL_MAX_HELPERS = 63 };

/*
 * Calls work(argument) on this thread and on up to `helpers` others, and returns when all those
 * calls have returned. Each call must keep taking pieces of the shared work until none is left.
 */
void copy_pool_run(void (*work)(void *), void *argument, unsigned helpers);
