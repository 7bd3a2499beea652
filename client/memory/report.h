/*
 * What this process tells the daemon about its reads, through the one page that it may write. The
 * page keeps its address for good, so that writers need no lock while a new session replaces it.
 */
#pragma once

#include <stdint.h>

/* Returns -1 with errno set. The fd stays the caller's. */
int report_attach(int fd);

/* Goes on in private memory: a forked child must not write its parent's page. */
void report_detach(void);

/* These need an earlier report_attach(), as any mapping does. */
void report_hits(uint64_t count);
void report_touch(uint32_t mark);
void report_mapped(int64_t change);
