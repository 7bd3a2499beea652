#include "client/preload/database.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "client/include/featurecache.h"
#include "client/preload/preload.h"
#include "client/run/reads.h"

static PRELOAD_THREAD_LOCAL int last_served = -1;

bool database_is_sqlite(int fd)
{
    static const char MAGIC[] = "SQLite format 3";
    char start[sizeof MAGIC];

    return pread(fd, start, sizeof start, 0) == sizeof start &&
           memcmp(start, MAGIC, sizeof MAGIC) == 0;
}

void database_remember_served(int fd)
{
    last_served = fd;
}

__attribute__((noinline)) static void move_to_source(int directory, const char *lock_path,
                                                     size_t kept, const char *ending)
{
    char path[PATH_MAX];
    char absolute[PATH_MAX];
    struct stat served;
    struct stat source;

    if (kept + strlen(ending) >= sizeof path || !fc_fstat(last_served, &served))
        return;
    stpcpy(mempcpy(path, lock_path, kept), ending);

    int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    if (fstat(fd, &source) == 0 && source.st_ino == served.st_ino &&
        dup3(fd, last_served, fcntl(last_served, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0) >= 0 &&
        record_covers(preload_record, directory, path, absolute)) {
        preload_record->served_opens--;
        reads_count_miss(preload_record, absolute, MISS_DATABASE);
    }
    close(fd);
}

void database_handle_lock_file(int directory, const char *path)
{
    /* How the two paths end: for a directory, and with MDB_NOSUBDIR. */
    static const struct {
        const char *lock;
        const char *data;
    } endings[] = {{"lock.mdb", "data.mdb"}, {"-lock", ""}};
    size_t length = strlen(path);
    int saved = errno;

    if (last_served < 0 || preload_is_inside)
        return;
    preload_is_inside = true;
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        size_t size = strlen(endings[i].lock);

        if (length >= size && strcmp(path + length - size, endings[i].lock) == 0)
            move_to_source(directory, path, length - size, endings[i].data);
    }
    preload_is_inside = false;
    errno = saved;
}
