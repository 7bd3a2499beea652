#include "daemon/common/huge_pages.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "proto/segment.h"

/* The bytes that one page fault adds to the file. */
static uint64_t fault_size(int fd, const char *address)
{
    struct stat before;
    struct stat after;

    if (fstat(fd, &before) < 0 || !pages_fault_in(address, 1, PAGE_WRITE) || fstat(fd, &after) < 0)
        return 0;
    return (uint64_t)(after.st_blocks - before.st_blocks) * S_BLKSIZE;
}

static enum huge_pages try_methods(int fd, char *first, char *second)
{
    if (fault_size(fd, first) > page_size())
        return HUGE_PAGES_BY_FAULT;
    /* These errors mean only that no huge page can be had just now. */
    if (madvise(first, huge_page_size(), HUGE_PAGES_COLLAPSE) == 0 || errno == EAGAIN ||
        errno == ENOMEM || errno == EBUSY)
        return HUGE_PAGES_BY_COLLAPSE;
    madvise(second, huge_page_size(), MADV_HUGEPAGE);
    return fault_size(fd, second) > page_size() ? HUGE_PAGES_BY_FAULT : HUGE_PAGES_NONE;
}

enum huge_pages huge_pages_probe(const char *directory)
{
    enum huge_pages method = HUGE_PAGES_NONE;
    size_t size = 2 * huge_page_size();

    if (huge_page_size() > HUGE_PAGES_MAX_SIZE)
        return method;

    int fd = directory ? open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)
                       : memfd_create("featurecache-probe", MFD_CLOEXEC);
    if (fd < 0)
        return method;

    char *base = ftruncate(fd, (off_t)size) ? NULL : segment_map(fd, size, PROT_READ | PROT_WRITE);
    if (base) {
        method = try_methods(fd, base, base + huge_page_size());
        munmap(base, size);
    }
    close(fd);
    return method;
}

const char *huge_pages_name(enum huge_pages method)
{
    static const char *const names[] = {
        [HUGE_PAGES_NONE] = "none",
        [HUGE_PAGES_BY_COLLAPSE] = "collapse",
        [HUGE_PAGES_BY_FAULT] = "fault",
    };

    return names[method];
}
