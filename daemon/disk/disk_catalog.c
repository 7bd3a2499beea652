#include "daemon/disk/disk_catalog.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/common/alloc.h"
#include "daemon/disk/checksum.h"
#include "proto/clock.h"

#define PREFIX "featurecache-"
#define CATALOG "catalog"
#define NEW_CATALOG "catalog.new"

/* Format 1 has the same layout, and older ids (proto/version.h), which format 2 may hold too. */
enum { FORMAT_VERSION = 2 };

/* In the host's byte order. Only `path_length` bytes of `path` are stored, with no NUL. */
struct catalog_record {
    uint64_t mark;
    uint64_t checksum; /* of all that follows */
    struct disk_file file;
    int64_t used_ns;
    uint32_t owner;
    uint32_t path_length;
    char path[PATH_MAX];
};

static const uint64_t RECORD_MARK = 0x0a79706f63206366; /* "fc copy\n" */
static const size_t RECORD_HEAD = offsetof(struct catalog_record, path);

struct file_list {
    struct listed_file {
        uint64_t serial;
        bool whole;
        bool recorded;
    } *files;
    size_t count;
};

struct disk_entry *disk_entry_new(const struct disk_file *file, const char *path, uid_t owner)
{
    size_t length = strnlen(path, PATH_MAX - 1);
    struct disk_entry *entry = alloc_zeroed(1, sizeof *entry + length + 1);

    list_init(&entry->link);
    entry->file = *file;
    entry->used_ns = clock_wall_ns();
    entry->owner = owner;
    memcpy(entry->path, path, length);
    return entry;
}

static void make_directories(const char *path)
{
    char *above = alloc_string(path);

    for (char *slash = above; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(above, 0755);
    }
    free(above);
}

static int refuse_newer(const char *path, struct error *error)
{
    int status = 0;

    DIR *stream = opendir(path);
    if (!stream)
        return error_from_errno(error, "cannot open the disk directory %s", path);
    for (const struct dirent *item; (item = readdir(stream));) {
        const char *number = item->d_name + strlen(PREFIX);
        char *end;

        /*
         * At most three digits, so that a user's directory such as featurecache-2025 is not
         * mistaken for ours.
         */
        if (strncmp(item->d_name, PREFIX, strlen(PREFIX)) == 0 &&
            strtol(number, &end, 10) > FORMAT_VERSION && !*end && end - number <= 3)
            status = error_set(error, -EPROTONOSUPPORT,
                               "%s/%s was written by a newer featurecached (this one reads format "
                               "%d); upgrade, delete it, or choose another disk directory",
                               path, item->d_name, FORMAT_VERSION);
    }
    closedir(stream);
    return status;
}

static int lock_directory(int directory, const char *path, struct error *error)
{
    struct stat attributes;

    if (fstat(directory, &attributes) != 0)
        return error_from_errno(error, "cannot examine %s", path);
    if (attributes.st_uid != geteuid())
        return error_set(error, -EPERM,
                         "%s belongs to uid %u, not to this daemon; choose another disk directory",
                         path, attributes.st_uid);
    if (flock(directory, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK
                   ? error_set(error, -EBUSY, "%s is in use by another featurecached", path)
                   : error_from_errno(error, "cannot lock %s", path);
    if (fchmod(directory, 0700) != 0)
        return error_from_errno(error, "cannot make %s private", path);
    return 0;
}

static int open_private(const char *path, struct error *error)
{
    if (mkdir(path, 0700) != 0 && errno != EEXIST)
        return error_from_errno(error, "cannot make %s", path);

    int directory = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory < 0)
        return error_from_errno(error, "cannot open %s", path);
    if (lock_directory(directory, path, error)) {
        close(directory);
        return error->code;
    }
    return directory;
}

/*
 * Renames format 1's directory, under its lock, in case an older daemon is using it. If format 2's
 * directory has copies already, the old one is left alone.
 */
static int migrate(const char *path, const char *private, struct error *error)
{
    char *old = alloc_printf("%s/" PREFIX "1", path);
    int directory = open(old, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    int status = directory < 0 ? 0 : lock_directory(directory, old, error);

    if (directory >= 0 && !status && rename(old, private) != 0 && errno != ENOTEMPTY &&
        errno != EEXIST)
        status = error_from_errno(error, "cannot rename %s", old);
    if (directory >= 0)
        close(directory);
    free(old);
    return status;
}

int disk_catalog_open(const char *path, struct error *error)
{
    make_directories(path);
    if (mkdir(path, 0700) != 0 && errno != EEXIST)
        return error_from_errno(error, "cannot make the disk directory %s", path);
    if (refuse_newer(path, error))
        return error->code;

    char *private = alloc_printf("%s/" PREFIX "%d", path, FORMAT_VERSION);
    int directory = migrate(path, private, error) ? error->code : open_private(private, error);
    free(private);
    return directory;
}

static int compare_listed(const void *left, const void *right)
{
    const struct listed_file *a = left, *b = right;

    return (a->serial > b->serial) - (a->serial < b->serial);
}

static int list_files(int directory, struct file_list *listing)
{
    int fd = openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;

    DIR *stream = alloc_check(fdopendir(fd));
    for (const struct dirent *item; errno = 0, (item = readdir(stream));) {
        struct listed_file file = {0};
        enum disk_name kind = disk_file_parse_name(item->d_name, &file.serial);

        if (kind == DISK_NAME_FOREIGN)
            continue;
        file.whole = kind == DISK_NAME_WHOLE;
        listing->files = alloc_grow(listing->files, listing->count, sizeof file);
        listing->files[listing->count++] = file;
    }
    int status = -errno;
    closedir(stream);
    if (listing->count)
        qsort(listing->files, listing->count, sizeof *listing->files, compare_listed);
    return status;
}

static FILE *open_stream(int directory, const char *name, int flags, const char *mode)
{
    int fd = openat(directory, name, flags | O_CLOEXEC, 0600);

    return fd < 0 ? NULL : alloc_check(fdopen(fd, mode));
}

static uint64_t record_checksum(const struct catalog_record *record)
{
    size_t start = offsetof(struct catalog_record, file);

    return checksum_of((const char *)record + start, RECORD_HEAD - start + record->path_length, 0);
}

static bool write_record(FILE *stream, const struct disk_entry *entry)
{
    struct catalog_record record;

    record.mark = RECORD_MARK;
    record.file = entry->file;
    record.used_ns = entry->used_ns;
    record.owner = entry->owner;
    record.path_length = (uint32_t)strlen(entry->path);
    memcpy(record.path, entry->path, record.path_length);
    record.checksum = record_checksum(&record);
    return fwrite(&record, RECORD_HEAD + record.path_length, 1, stream) == 1;
}

/*
 * Skips a partly written or damaged record one byte at a time, so that only that record's copy is
 * lost.
 */
static bool read_record(FILE *stream, struct catalog_record *record)
{
    while (fread(record, RECORD_HEAD, 1, stream) == 1) {
        size_t taken = 0;

        if (record->mark == RECORD_MARK && record->path_length < PATH_MAX) {
            taken = fread(record->path, 1, record->path_length, stream);
            record->path[taken] = '\0';
            if (taken == record->path_length && record->checksum == record_checksum(record))
                return true;
        }
        if (ferror(stream) || fseek(stream, 1 - (long)(RECORD_HEAD + taken), SEEK_CUR) != 0)
            break;
    }
    return false;
}

static int read_catalog(int directory, const struct file_list *listing, struct list *copies,
                        uint64_t *next_serial)
{
    struct catalog_record record;

    FILE *stream = open_stream(directory, CATALOG, O_RDONLY, "r");
    if (!stream)
        return errno == ENOENT ? 0 : -errno;
    while (read_record(stream, &record)) {
        struct listed_file key = {.serial = record.file.serial};
        struct listed_file *file = listing->count ? bsearch(&key, listing->files, listing->count,
                                                            sizeof key, compare_listed)
                                                  : NULL;

        if (key.serial >= *next_serial)
            *next_serial = key.serial + 1;
        if (!file || !file->whole || file->recorded)
            continue;

        struct disk_entry *entry = disk_entry_new(&record.file, record.path, record.owner);
        if (record.used_ns < entry->used_ns)
            entry->used_ns = record.used_ns;
        file->recorded = true;
        list_append(copies, &entry->link);
    }
    fclose(stream);
    return 0;
}

int disk_catalog_load(int directory, struct list *copies, struct list *leftovers,
                      uint64_t *next_serial)
{
    struct file_list listing = {0};
    int status = list_files(directory, &listing);

    *next_serial = listing.count ? listing.files[listing.count - 1].serial + 1 : 1;
    if (!status)
        status = read_catalog(directory, &listing, copies, next_serial);
    for (size_t i = 0; !status && i < listing.count; i++) {
        struct disk_file file = {.serial = listing.files[i].serial};

        if (!listing.files[i].recorded)
            list_append(leftovers, &disk_entry_new(&file, "", 0)->link);
    }
    free(listing.files);
    return status;
}

int disk_catalog_append(int directory, const struct disk_entry *entry)
{
    char buffer[2 * sizeof(struct catalog_record)];

    FILE *stream = open_stream(directory, CATALOG, O_WRONLY | O_CREAT | O_APPEND, "a");
    if (!stream)
        return -errno;
    /*
     * The record goes out in one write(), so that it cannot be mixed with another thread's record.
     */
    setvbuf(stream, buffer, _IOFBF, sizeof buffer);
    write_record(stream, entry);
    return fclose(stream) == 0 ? 0 : -errno;
}

void disk_catalog_rewrite(int directory, struct list *copies)
{
    bool written = true;

    FILE *stream = open_stream(directory, NEW_CATALOG, O_WRONLY | O_CREAT | O_TRUNC, "w");
    if (!stream)
        return;
    list_for_each (entry, copies, struct disk_entry, link)
        written = written && write_record(stream, entry);
    /*
     * This is the only file that we sync. If it were lost, the next start would delete every copy.
     */
    written = written && fflush(stream) == 0 && fdatasync(fileno(stream)) == 0;
    if (fclose(stream) != 0 || !written ||
        renameat(directory, NEW_CATALOG, directory, CATALOG) != 0)
        unlinkat(directory, NEW_CATALOG, 0);
}
