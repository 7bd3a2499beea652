/* Takes 15 rows from each of many files in two ways, and prints the seconds that one took. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <featurecache.h>

#include "proto/clock.h"

enum {
    START = 100,
    STOP = 115,
    PASSES = 100,
};

static uint64_t file_size;

static void slice_cached(const char *path)
{
    struct fc_error error;
    struct fc_file *file;
    struct fc_slice slice;

    if (fc_open(path, 0, &file, &error) < 0 ||
        fc_slice(file, NULL, START, STOP, &slice, &error) < 0)
        errx(1, "%s", error.text);
    file_size = fc_size(file);
    fc_slice_release(&slice);
    fc_close(file);
}

static void map_file(const char *path)
{
    int fd = open(path, O_RDONLY);
    if (fd < 0)
        err(1, "%s", path);

    void *bytes = mmap(NULL, file_size, PROT_READ, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        err(1, "%s", path);
    munmap(bytes, file_size);
    close(fd);
}

static double time_one(void (*method)(const char *path), char **paths, int count)
{
    for (int i = 0; i < count; i++)
        method(paths[i]);

    double began = clock_now();
    for (int pass = 0; pass < PASSES; pass++)
        for (int i = 0; i < count; i++)
            method(paths[i]);
    return (clock_now() - began) / PASSES / count;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(2, "usage: bench-slices ROUNDS PATH...");
    for (long round = strtol(argv[1], NULL, 10); round > 0; round--) {
        double cached = time_one(slice_cached, argv + 2, argc - 2);

        printf("%g %g\n", cached, time_one(map_file, argv + 2, argc - 2));
    }
    return 0;
}
