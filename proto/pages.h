/* The sizes of this machine's pages, and how to fault them in without the risk of SIGBUS. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

static inline size_t page_size(void)
{
    return (size_t)getpagesize();
}

/*
 * A huge page takes the place of one page of 8-byte page table entries. That is 2 MiB with pages of
 * 4 KiB, 32 MiB with 16 KiB, and 512 MiB with 64 KiB.
 */
static inline size_t huge_page_size(void)
{
    return page_size() / sizeof(uint64_t) * page_size();
}

enum page_access { PAGE_READ, PAGE_WRITE };

/*
 * Faults in a range of a shared mapping that starts at a page boundary. Returns false if there is
 * no memory for it, as on a full tmpfs.
 */
bool pages_fault_in(const void *start, size_t length, enum page_access access);
