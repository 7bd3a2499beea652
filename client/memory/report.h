/*
 * Counters that tell the daemon about this process's reads. They are in the only shared page that a
 * client can write. A new session maps its page at the same address, so writers need no lock.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Maps the page. Returns -1 with errno set on failure. The caller still owns the fd. */
int report_attach(int fd);

/* Replaces the page with private memory, so that a forked child does not write to its parent's. */
void report_detach(void);

/* Call these only after report_attach(). That is always so once a segment is mapped. */
void report_hits(uint64_t count);
void report_touch(uint32_t mark);
void report_viewed(uint32_t segment_id, bool is_viewed);
void report_mapped(int64_t change);
