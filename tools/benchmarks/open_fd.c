/* Reads each of many small files through a descriptor in two ways, and prints the seconds for one.
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <featurecache.h>

#include "proto/clock.h"

enum {
    PASSES = 10,
    MAX_SIZE = 1 << 20,
};

struct sample {
    const char *path;
    struct fc_file *file; /* so that both methods copy from the same memory */
};

static int open_cached(const struct sample *sample)
{
    struct fc_error error;
    int fd;

    if (fc_open_fd(sample->path, 0, &fd, &error) < 0)
        errx(1, "%s", error.text);
    return fd;
}

static int make_memfd(const struct sample *sample)
{
    int fd = memfd_create("copy", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0 || pwrite(fd, fc_bytes(sample->file), fc_size(sample->file), 0) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        err(1, "memfd");
    return fd;
}

static double seconds_to_read(int (*open_one)(const struct sample *), const struct sample *samples,
                              int count)
{
    static char buffer[MAX_SIZE];
    double began = clock_now();

    for (int i = 0; i < PASSES * count; i++) {
        const struct sample *sample = &samples[i % count];
        int fd = open_one(sample);

        if (read(fd, buffer, sizeof buffer) != (ssize_t)fc_size(sample->file))
            errx(1, "%s: a short read", sample->path);
        close(fd);
    }
    return (clock_now() - began) / PASSES / count;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(2, "usage: bench-open-fd ROUNDS PATH...");

    int count = argc - 2;
    struct sample *samples = calloc((size_t)count, sizeof *samples);
    struct fc_error error;

    if (!samples)
        errx(1, "out of memory");
    for (int i = 0; i < count; i++) {
        samples[i].path = argv[i + 2];
        if (fc_open(samples[i].path, FC_WHOLE, &samples[i].file, &error) < 0)
            errx(1, "%s", error.text);
    }
    for (long round = strtol(argv[1], NULL, 10); round > 0; round--) {
        double cached = seconds_to_read(open_cached, samples, count);

        printf("%g %g\n", cached, seconds_to_read(make_memfd, samples, count));
    }
    free(samples);
    return 0;
}
