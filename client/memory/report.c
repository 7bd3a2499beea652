#include "client/memory/report.h"

#include <sys/mman.h>

#include "proto/index.h"

static struct report_page *page;
static _Atomic uint64_t mapped_bytes; /* kept here, so that it can be copied to each new page */

static int replace_page(int flags, int fd)
{
    void *mapped =
        mmap(page, sizeof *page, PROT_READ | PROT_WRITE, flags | (page ? MAP_FIXED : 0), fd, 0);

    if (mapped == MAP_FAILED)
        return -1;
    if (!page)
        page = mapped;
    page->mapped_bytes = mapped_bytes;
    return 0;
}

int report_attach(int fd)
{
    return replace_page(MAP_SHARED, fd);
}

void report_detach(void)
{
    if (page)
        replace_page(MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

void report_hits(uint64_t count)
{
    if (count)
        atomic_fetch_add_explicit(&page->hits, count, memory_order_relaxed);
}

/* Writes only a change, so that threads do not take the cache line from each other. */
static void set_flag(_Atomic uint8_t *flag, bool value)
{
    if (atomic_load_explicit(flag, memory_order_relaxed) != value)
        atomic_store_explicit(flag, value, memory_order_relaxed);
}

void report_touch(uint32_t mark)
{
    set_flag(&page->touched[mark % REPORT_MARKS], true);
}

void report_viewed(uint32_t segment_id, bool is_viewed)
{
    set_flag(&page->viewed[segment_id % REPORT_VIEW_SLOTS], is_viewed);
}

void report_mapped(int64_t change)
{
    page->mapped_bytes = mapped_bytes += (uint64_t)change;
}
