#include "daemon/disk/disk_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/ring.h"
#include "daemon/disk/checksum.h"

enum {
    WINDOW_SIZE = 8 << 20, /* in flight at once */
    STRIDE = 1 << 20,      /* one request to the kernel */
    WINDOW_SUMS = WINDOW_SIZE / DISK_BLOCK + DISK_BLOCK_SUMS,
};

static const char *const suffixes[] = {[DISK_NAME_WHOLE] = "copy", [DISK_NAME_PARTIAL] = "part"};

struct copy_name {
    char text[24];
};

/*
 * A range of whole blocks. A block that is entirely inside the caller's buffer, and aligned there,
 * is transferred directly. The others, usually one at each end, go through `bounce`.
 */
struct window {
    uint64_t start, direct_start, direct_end, end; /* offsets in the file, in this order */
    char *direct;
    char *bounce;
    uint64_t *sums; /* begins at the block of checksums that `start` is in */
};

static uint64_t round_down(uint64_t bytes)
{
    return bytes - bytes % DISK_BLOCK;
}

static uint64_t round_up(uint64_t bytes)
{
    return round_down(bytes + DISK_BLOCK - 1);
}

/* Where the checksum of the block at `offset` is, in a copy of `size` bytes. */
static uint64_t sum_offset(uint64_t size, uint64_t offset)
{
    return round_up(size) + offset / DISK_BLOCK * sizeof(uint64_t);
}

uint64_t disk_file_size(uint64_t size)
{
    return round_up(sum_offset(size, round_up(size)));
}

static struct copy_name name_of(uint64_t serial, enum disk_name kind)
{
    struct copy_name name;

    snprintf(name.text, sizeof name.text, "%016" PRIx64 ".%s", serial, suffixes[kind]);
    return name;
}

enum disk_name disk_file_parse_name(const char *name, uint64_t *serial)
{
    *serial = strtoull(name, NULL, 16);
    for (enum disk_name kind = DISK_NAME_WHOLE; kind <= DISK_NAME_PARTIAL; kind++)
        if (strcmp(name, name_of(*serial, kind).text) == 0)
            return kind;
    return DISK_NAME_FOREIGN;
}

static int open_copy(int directory, const struct disk_file *file, enum disk_name kind, int flags)
{
    int fd = openat(directory, name_of(file->serial, kind).text, flags | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    /*
     * O_DIRECT avoids a second copy in the page cache. If the file system refuses it, we do
     * without.
     */
    fcntl(fd, F_SETFL, O_DIRECT);
    return fd;
}

/*
 * Plans a window for the start of a range, and reduces `*length` to what fits. The caller frees
 * `bounce`.
 */
static int window_plan(struct window *window, char *memory, uint64_t offset, uint64_t *length)
{
    window->start = round_down(offset);
    *length = MIN(*length, window->start + WINDOW_SIZE - offset);
    window->end = round_up(offset + *length);
    window->direct_start = round_up(offset);
    window->direct_end = round_down(offset + *length);
    if (((uintptr_t)memory - offset) % DISK_BLOCK || window->direct_end <= window->direct_start)
        window->direct_start = window->direct_end = window->end;
    window->direct = memory + MIN(window->direct_start - offset, *length);

    size_t bounce = window->end - window->start - (window->direct_end - window->direct_start);
    window->bounce = aligned_alloc(DISK_BLOCK, bounce + WINDOW_SUMS * sizeof(uint64_t));
    if (!window->bounce)
        return -ENOMEM;
    window->sums = (uint64_t *)(window->bounce + bounce);
    return 0;
}

static char *window_at(const struct window *window, uint64_t offset)
{
    if (offset < window->direct_start)
        return window->bounce + (offset - window->start);
    if (offset < window->direct_end)
        return window->direct + (offset - window->direct_start);
    return window->bounce + (window->direct_start - window->start) + (offset - window->direct_end);
}

static uint64_t *window_sum(const struct window *window, uint64_t offset)
{
    uint64_t first = window->start / DISK_BLOCK / DISK_BLOCK_SUMS * DISK_BLOCK_SUMS;

    return &window->sums[offset / DISK_BLOCK - first];
}

/* How many of the range's bytes lie before the direct part. */
static uint64_t window_head(const struct window *window, uint64_t offset, uint64_t length)
{
    return MIN(window->direct_start - offset, length);
}

/* How many lie after it. */
static uint64_t window_tail(const struct window *window, uint64_t offset, uint64_t length)
{
    return offset + length - MIN(window->direct_end, offset + length);
}

static struct ring_batch window_batch(const struct window *window, uint64_t size)
{
    const uint64_t bounds[] = {window->start, window->direct_start, window->direct_end,
                               window->end};
    uint64_t sums = round_down(sum_offset(size, window->start));
    struct ring_batch batch = {0};

    ring_add(&batch, window->sums, sums, round_up(sum_offset(size, window->end)) - sums);
    for (int part = 0; part < 3; part++)
        for (uint64_t at = bounds[part]; at < bounds[part + 1]; at += STRIDE)
            ring_add(&batch, window_at(window, at), at, MIN(STRIDE, bounds[part + 1] - at));
    return batch;
}

static uint64_t seed_of(const struct disk_file *file)
{
    return checksum_of(&file->version, sizeof file->version, 0);
}

static uint64_t checksum(const struct window *window, uint64_t seed, uint64_t offset)
{
    return checksum_of(window_at(window, offset), DISK_BLOCK, seed + offset);
}

static int read_window(int fd, const struct disk_file *file, const struct window *window,
                       char *memory, uint64_t offset, uint64_t length)
{
    struct ring_batch batch = window_batch(window, file->version.size);
    uint64_t tail = window_tail(window, offset, length);
    uint64_t seed = seed_of(file);

    int status = ring_read(fd, &batch);
    if (status)
        return status == -ENODATA ? -EBADMSG : status;
    for (uint64_t at = window->start; at < window->end; at += DISK_BLOCK)
        if (checksum(window, seed, at) != *window_sum(window, at))
            return -EBADMSG;
    memcpy(memory, window->bounce + (offset - window->start), window_head(window, offset, length));
    memcpy(memory + length - tail, window_at(window, window->direct_end), tail);
    return 0;
}

int disk_file_read(int directory, const struct disk_file *file, uint64_t offset, uint64_t length,
                   void *buffer)
{
    struct stat attributes;
    int status = 0;

    int fd = open_copy(directory, file, DISK_NAME_WHOLE, O_RDONLY);
    if (fd < 0)
        return fd;
    if (fstat(fd, &attributes) != 0)
        status = -errno;
    else if ((uint64_t)attributes.st_size != disk_file_size(file->version.size))
        status = -EBADMSG;
    for (uint64_t done = 0, step; !status && done < length; done += step) {
        char *memory = (char *)buffer + done;
        struct window window;

        step = length - done;
        status = window_plan(&window, memory, offset + done, &step);
        if (!status)
            status = read_window(fd, file, &window, memory, offset + done, step);
        free(window.bounce);
    }
    close(fd);
    return status;
}

static int write_window(int fd, const struct disk_file *file, const struct window *window,
                        struct disk_file_progress *progress, const char *memory, uint64_t length)
{
    struct ring_batch batch = window_batch(window, file->version.size);
    uint64_t tail = window_tail(window, window->start, length);
    uint64_t padding = window->end - window->start - length;
    uint64_t seed = seed_of(file);

    memcpy(window->bounce, memory, window_head(window, window->start, length));
    memcpy(window_at(window, window->direct_end), memory + length - tail, tail);
    memset(window_at(window, window->start + length), 0, padding);

    memset(window->sums, 0, WINDOW_SUMS * sizeof(uint64_t));
    memcpy(window->sums, progress->sums, DISK_BLOCK);
    for (uint64_t at = window->start; at < window->end; at += DISK_BLOCK)
        *window_sum(window, at) = checksum(window, seed, at);
    memcpy(progress->sums,
           window_sum(window, window->end) - window->end / DISK_BLOCK % DISK_BLOCK_SUMS,
           DISK_BLOCK);
    progress->written += length;
    return ring_write(fd, &batch);
}

int disk_file_append(int directory, const struct disk_file *file,
                     struct disk_file_progress *progress, const void *bytes, uint64_t length)
{
    int status = 0;

    int fd = open_copy(directory, file, DISK_NAME_PARTIAL, O_WRONLY);
    if (fd < 0)
        return fd;
    for (uint64_t done = 0, step; !status && done < length; done += step) {
        char *memory = (char *)bytes + done;
        struct window window;

        step = length - done;
        status = window_plan(&window, memory, progress->written, &step);
        if (!status)
            status = write_window(fd, file, &window, progress, memory, step);
        free(window.bounce);
    }
    close(fd);
    return status;
}

int disk_file_create(int directory, const struct disk_file *file)
{
    off_t size = (off_t)disk_file_size(file->version.size);
    int status = 0;

    int fd = open_copy(directory, file, DISK_NAME_PARTIAL, O_WRONLY | O_CREAT | O_EXCL);
    if (fd < 0)
        return fd;
    if (size && fallocate(fd, 0, 0, size) != 0 && errno != EOPNOTSUPP)
        status = -errno;
    close(fd);
    return status;
}

int disk_file_commit(int directory, const struct disk_file *file)
{
    struct copy_name partial = name_of(file->serial, DISK_NAME_PARTIAL);
    struct copy_name whole = name_of(file->serial, DISK_NAME_WHOLE);

    return renameat(directory, partial.text, directory, whole.text) == 0 ? 0 : -errno;
}

void disk_file_delete(int directory, uint64_t serial)
{
    if (unlinkat(directory, name_of(serial, DISK_NAME_WHOLE).text, 0) != 0)
        unlinkat(directory, name_of(serial, DISK_NAME_PARTIAL).text, 0);
}
