/* Memory between two pages that cannot be touched, so that any build sees an access outside it. */
#pragma once

#include <check.h>
#include <sys/mman.h>
#include <unistd.h>

/* `size` is a multiple of every page size, such as 64 KiB. It stays mapped. */
static inline char *guarded_map(size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *all = mmap(NULL, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    ck_assert_ptr_ne(all, MAP_FAILED);
    ck_assert_int_eq(mprotect(all + page, size, PROT_READ | PROT_WRITE), 0);
    return all + page;
}
