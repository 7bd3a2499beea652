/*
 * How shared memory can get huge pages on this host. That depends on the kernel's version, on
 * shmem_enabled, on a tmpfs's huge= option and on any sandbox, so it is found by trying.
 */
#pragma once

#include <stdint.h>

enum huge_pages {
    HUGE_PAGES_NONE,
    HUGE_PAGES_BY_COLLAPSE, /* and a page fault allocates none unless it is advised to */
    HUGE_PAGES_BY_FAULT,    /* with MADV_HUGEPAGE, and perhaps also without */
};

enum {
    HUGE_PAGES_COLLAPSE = 25, /* MADV_COLLAPSE, from Linux 6.1, which glibc 2.36 lacks */
    /* Larger ones are not used: each would take too long to clear, and waste too much. */
    HUGE_PAGES_MAX_SIZE = 32 << 20,
};

/* Tries a file in `directory`, or a memfd if that is NULL. It briefly uses one huge page. */
enum huge_pages huge_pages_probe(const char *directory);

/* "none", "collapse" or "fault". */
const char *huge_pages_name(enum huge_pages method);
