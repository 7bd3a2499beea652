/*
 * The helper threads for large copies. They start when they are first needed, and sleep between
 * jobs. A caller never waits for a helper to join its job. It waits only for helpers that have
 * joined to finish.
 */
#pragma once

enum { COPY_POOL_MAX_HELPERS = 63 };

/*
 * Calls work(argument) here and on up to `helpers` other threads, and returns when every call has.
 * Each call must take from the shared work until none is left.
 */
void copy_pool_run(void (*work)(void *), void *argument, unsigned helpers);
