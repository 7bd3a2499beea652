#include "proto/pages.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/*
 * Makes the kernel read one word, so that a failed fault is EFAULT and not SIGBUS. This requeue
 * compares the word, and then wakes and moves no thread.
 */
static bool touch(const char *word)
{
    return syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, word, 0) == 0 ||
           errno != EFAULT;
}

bool pages_fault_in(const void *start, size_t length, enum page_access access)
{
    int advice = access == PAGE_WRITE ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

    if (madvise((void *)start, length, advice) == 0)
        return true;
    if (errno != EINVAL)
        return false;
    /*
     * The kernel is older than 5.14. A read is enough to allocate shared memory. fallocate() is not
     * used, because it ignores the mapping's advice about huge pages.
     */
    for (size_t at = 0; at < length; at += page_size())
        if (!touch((const char *)start + at))
            return false;
    return true;
}
