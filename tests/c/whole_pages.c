/*
 * tools/arm-test preloads this where qemu imitates pages that are larger than the host's. qemu then
 * cannot share a mapping of a file that ends inside a page, and unmaps only part of such a page.
 * So both get whole pages here.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

int ftruncate(int fd, off_t length)
{
    int seals = fcntl(fd, F_GET_SEALS);

    if (seals >= 0 && !(seals & F_SEAL_SEAL))
        length = roundup(length, sysconf(_SC_PAGESIZE));
    return (int)syscall(SYS_ftruncate, fd, length);
}

int munmap(void *addr, size_t len)
{
    return (int)syscall(SYS_munmap, addr, roundup(len, (size_t)sysconf(_SC_PAGESIZE)));
}
