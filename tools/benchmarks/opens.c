/*
 * Run under `featurectl run --any-reader`. It opens, reads and closes a file in two ways, in turns,
 * and prints the seconds for one of each.
 *
 *   outside  through the preloaded open(), and through libc's own; neither reads
 *   served   through the preloaded open(), and by making, filling and sealing a memfd
 */
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/clock.h"

enum { CALLS = 500, MAX_SIZE = 1 << 20 };

typedef int opener(const char *path, int flags, ...);

static char content[MAX_SIZE];
static ssize_t size; /* to read */

static int open_memfd(const char *path, int flags, ...)
{
    int fd = memfd_create("copy", MFD_ALLOW_SEALING);

    if (fd < 0 || pwrite(fd, content, (size_t)size, 0) != size ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        err(1, "memfd");
    return fd;
}

static double seconds_with(opener *open_one, const char *path)
{
    static char buffer[MAX_SIZE];
    double began = clock_now();

    for (int i = 0; i < CALLS; i++) {
        int fd = open_one(path, O_RDONLY);

        if (fd < 0 || (size && read(fd, buffer, sizeof buffer) != size))
            err(1, "%s", path);
        close(fd);
    }
    return (clock_now() - began) / CALLS;
}

int main(int argc, char **argv)
{
    if (argc != 4)
        errx(2, "usage: bench-opens outside|served ROUNDS PATH");

    const char *path = argv[3];
    bool served = strcmp(argv[1], "served") == 0;
    opener *peer = served ? open_memfd : (opener *)dlsym(dlopen(LIBC_SO, RTLD_NOW), "open");
    int fd = open(path, O_RDONLY);

    if (fd < 0 || (served && (size = read(fd, content, sizeof content)) < 0))
        err(1, "%s", path);
    close(fd);
    for (long round = strtol(argv[2], NULL, 10); round > 0; round--) {
        double ours = seconds_with(open, path);

        printf("%g %g\n", ours, seconds_with(peer, path));
    }
    return 0;
}
