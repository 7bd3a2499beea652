/*
 * Runs argv[0] as if on Linux 5.4: without the later system calls and madvise() flags that we use.
 * If OLD_KERNEL_LACKS_SEAL is set, F_SEAL_FUTURE_WRITE is missing too, as it is before 5.1.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS(test, value, skip) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, skip)
#define FAIL(code) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (code))
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

int main(int argc, char **argv)
{
    unsigned missing_seal = getenv("OLD_KERNEL_LACKS_SEAL") ? F_SEAL_FUTURE_WRITE : 0;
    struct sock_filter filter[] = {
        LOAD(nr),
        UNLESS(BPF_JGT, SYS_clone3, 1), /* the last system call of 5.4 */
        FAIL(ENOSYS),

        UNLESS(BPF_JEQ, SYS_madvise, 4),
        LOAD(args[2]),
        UNLESS(BPF_JGT, MADV_PAGEOUT, 1), /* the last advice of 5.4 */
        FAIL(EINVAL),
        ALLOW,

        UNLESS(BPF_JEQ, SYS_fcntl, 5),
        LOAD(args[1]),
        UNLESS(BPF_JEQ, F_ADD_SEALS, 3),
        LOAD(args[2]),
        UNLESS(BPF_JSET, missing_seal, 1),
        FAIL(EINVAL),
        ALLOW,
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0)
        execvp(argv[0], argv);
    perror(argv[0]);
    return EXIT_FAILURE;
}
