#include "client/run/record.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/fd.h"
#include "proto/path.h"

enum { MAX_PROBES = 64 };

static struct record *map(int fd)
{
    struct record *record = mmap(NULL, sizeof *record, PROT_READ | PROT_WRITE,
                                 MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

    if (record == MAP_FAILED)
        return NULL;
    madvise(record, sizeof *record, MADV_RANDOM);
    return record;
}

static struct record *create_file(const char *path)
{
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0)
        return NULL;

    /* A write to a hole in the file would raise SIGBUS if the disk had become full. */
    errno = posix_fallocate(fd, 0, sizeof(struct record));
    struct record *record = errno ? NULL : map(fd);
    close(fd);
    return record;
}

struct record *record_create(const char *path)
{
    struct record *record = path ? create_file(path) : map(-1);

    if (record)
        record->version = RECORD_VERSION;
    return record;
}

struct record *record_join(void)
{
    const char *path = secure_getenv(RECORD_VARIABLE);
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;

    if (fd < 0)
        return NULL;

    struct record *record = lseek(fd, 0, SEEK_END) == sizeof *record ? map(fd) : NULL;
    close(fd);
    if (!record || record->version == RECORD_VERSION)
        return record;
    munmap(record, sizeof *record);
    return NULL;
}

static bool is_under_a_root(const struct record *record, const char *path)
{
    const char *end = record->roots + record->root_bytes;

    for (const char *root = record->roots; root < end; root += strlen(root) + 1)
        if (*root && path_is_under(path, root))
            return true;
    return false;
}

bool record_add_root(struct record *record, const char *path)
{
    char root[PATH_MAX];

    if (!memccpy(root, path, '\0', sizeof root))
        return false;

    uint32_t size = (uint32_t)path_normalize(root) + 1;
    uint32_t at = record->root_bytes;
    if (is_under_a_root(record, root))
        return true;
    do {
        if (at + size > RECORD_ROOT_BYTES)
            return false;
    } while (!atomic_compare_exchange_weak(&record->root_bytes, &at, at + size));
    memcpy(record->roots + at, root, size);
    return true;
}

bool record_excludes(const struct record *record, const char *path)
{
    return *path == '/' && !is_under_a_root(record, path) && !strstr(path, "//") &&
           !strstr(path, "/./") && !strstr(path, "/../");
}

/* Returns the length of the directory's path, or -1. The path has no links in it. */
static ssize_t find_directory(int directory, char *path)
{
    ssize_t length = -1;

    if (directory != AT_FDCWD)
        length = readlink(fd_path(directory).text, path, PATH_MAX - 1);
    else if (getcwd(path, PATH_MAX))
        length = (ssize_t)strlen(path);
    return length > 0 && *path == '/' ? length : -1;
}

/* Whether a path in normal form has a ".." that may lead out of the root that it starts with. */
static bool climbs_out(const struct record *record, char *path)
{
    int depth = 0;

    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        bool is_inside = is_under_a_root(record, path);
        *slash = '/';
        if (is_inside && (depth += strncmp(slash, "/../", 4) == 0 ? -1 : 1) < 0)
            return true;
    }
    return false;
}

bool record_covers(const struct record *record, int directory, const char *path, char *absolute)
{
    ssize_t length = *path == '/' ? 0 : find_directory(directory, absolute);

    if (length < 0)
        return false;
    /* The directory's path has no links, so a leading ".." can be resolved as text. */
    for (; length && strncmp(path, "../", 3) == 0; path += 3)
        length = (char *)memrchr(absolute, '/', (size_t)length) - absolute;
    if (*path != '/')
        absolute[length++] = '/';
    if (!memccpy(absolute + length, path, '\0', (size_t)(PATH_MAX - length)))
        return false;
    path_normalize(absolute);
    return is_under_a_root(record, absolute) &&
           !(strstr(absolute, "/../") && climbs_out(record, absolute));
}

void *record_find(void *table, size_t count, size_t entry_size, uint64_t key, bool add)
{
    for (size_t probe = 0; probe < MAX_PROBES; probe++) {
        _Atomic uint64_t *entry =
            (_Atomic uint64_t *)((char *)table + ((key >> 1) + probe) % count * entry_size);
        uint64_t found = *entry;

        if (!found && !add)
            return NULL;
        if ((!found && atomic_compare_exchange_strong(entry, &found, key)) || found == key)
            return (void *)entry;
    }
    return NULL;
}
