#include "client/run/writes.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "client/run/process.h"
#include "proto/path.h"

static const int64_t SECOND = 1000000000;
static const int64_t TIME_STEP = 12000000; /* file times advance in steps of up to 10 ms */
static const int64_t MAX_CLOCK_SKEW = 60 * SECOND;
static const int64_t OPEN_DELAY = SECOND; /* allowed between writes_note() and the open() itself */
static const uint64_t MAY_BE_MAPPED = 1ULL << RECORD_WRITER_GROUPS;

static int64_t nanoseconds(struct timespec time)
{
    return time.tv_sec * SECOND + time.tv_nsec;
}

static int64_t now_on(clockid_t clock)
{
    struct timespec time;

    clock_gettime(clock, &time);
    return nanoseconds(time);
}

static struct record_change *find_name(struct record *record, const char *name, size_t length,
                                       bool add)
{
    return RECORD_FIND(record->changes, path_hash(name, length).low, add);
}

/* The key is the hash of a text that no name can have. */
static struct record_change *find_inode(struct record *record, uint64_t inode, bool add)
{
    char text[1 + sizeof inode] = "/";

    memcpy(text + 1, &inode, sizeof inode);
    return find_name(record, text, sizeof text, add);
}

static struct record_change *find_base_name(struct record *record, const char *path, bool add)
{
    size_t end = strlen(path);

    while (end && path[end - 1] == '/')
        end--;

    const char *slash = memrchr(path, '/', end);
    const char *name = slash ? slash + 1 : path;
    return find_name(record, name, (size_t)(path + end - name), add);
}

/* Lists this process as a writer, in place of one that has ended. Returns its group's bit. */
static uint64_t join_writers(struct record *record)
{
    pid_t self = getpid();
    _Atomic int32_t *group = record->writers[self % RECORD_WRITER_GROUPS];
    bool listed = false;

    for (int i = 0; i < RECORD_WRITERS_IN_GROUP && !listed; i++)
        listed = group[i] == self;
    for (int i = 0; i < RECORD_WRITERS_IN_GROUP && !listed; i++) {
        int32_t other = group[i];

        if (!other || (kill(other, 0) < 0 && errno == ESRCH))
            listed = atomic_compare_exchange_strong(&group[i], &other, self);
    }
    return 1ULL << self % RECORD_WRITER_GROUPS;
}

static void mark(struct record *record, struct record_change *change, uint64_t writers)
{
    if (!change) {
        record->all_may_have_changed = true;
        return;
    }
    change->writers |= writers;
    change->changed_at = now_on(CLOCK_MONOTONIC);
}

/* Any link under the roots may lead through a directory, so its name is not enough. */
__attribute__((noinline)) static void note_directory(struct record *record, int directory,
                                                     const char *path)
{
    char absolute[PATH_MAX];

    if (record_covers(record, directory, path, absolute))
        record->all_may_have_changed = true;
}

void writes_note(struct record *record, int directory, const char *path, enum write_kind kind)
{
    struct stat file;
    bool exists = fstatat(directory, path, &file, AT_EMPTY_PATH) == 0;

    /* Devices and pipes are never cached, and tempfile opens directories for writing. */
    if (exists && kind != WRITE_NAME && !S_ISREG(file.st_mode))
        return;

    uint64_t writers = join_writers(record) | (kind == WRITE_MAPPABLE ? MAY_BE_MAPPED : 0);
    record->has_changes = true;
    if (*path)
        mark(record, find_base_name(record, path, true), writers);
    if (exists && S_ISDIR(file.st_mode))
        note_directory(record, directory, path);
    else if (exists)
        mark(record, find_inode(record, file.st_ino, true), writers);
}

bool writes_may_affect(struct record *record, const char *path, uint64_t inode)
{
    if (!record->has_changes)
        return false;
    if (record->all_may_have_changed || (inode && find_inode(record, inode, false)))
        return true;
    while (*(path += strspn(path, "/"))) {
        size_t length = strcspn(path, "/");

        if (find_name(record, path, length, false))
            return true;
        path += length;
    }
    return false;
}

static bool is_open_for_writing(struct record *record, uint64_t writers, const struct stat *file)
{
    for (int group = 0; group < RECORD_WRITER_GROUPS; group++) {
        for (int i = 0; writers >> group & 1 && i < RECORD_WRITERS_IN_GROUP; i++) {
            pid_t writer = record->writers[group][i];

            if (writer && (process_writes_to(writer, file) ||
                           (writers & MAY_BE_MAPPED && process_maps_for_writing(writer, file))))
                return true;
        }
    }
    return false;
}

/*
 * A second write in the same step of the clock could leave the attributes as they are. So a file
 * must not be fetched until that step is over. Returns false if that would take too long.
 */
static bool wait_for_next_time_step(const struct stat *file, int64_t changed_at)
{
    int64_t age = llabs(now_on(CLOCK_REALTIME) - nanoseconds(file->st_ctim));

    if (!file->st_ctim.tv_nsec) /* this file system has whole seconds */
        return age > 2 * SECOND;
    /* The ctime is from the server's clock, so also measure with our own. */
    if (age < MAX_CLOCK_SKEW)
        age = MIN(age, now_on(CLOCK_MONOTONIC) - changed_at);

    struct timespec pause = {.tv_nsec = TIME_STEP - MAX(age, 0)};
    while (age < TIME_STEP && nanosleep(&pause, &pause) < 0 && errno == EINTR)
        ;
    return true;
}

enum write_state writes_examine(struct record *record, const char *path, struct stat *now)
{
    if (stat(path, now) < 0)
        return WRITES_NOT_FOUND;

    const struct record_change *name = find_base_name(record, path, false);
    struct record_change *inode = find_inode(record, now->st_ino, name != NULL);
    int64_t changed_at = MAX(name ? name->changed_at : 0, inode ? inode->changed_at : 0);
    uint64_t writers = (name ? name->writers : 0) | (inode ? inode->writers : 0);

    if (!inode || inode->closed_at < changed_at + OPEN_DELAY) {
        int64_t began = now_on(CLOCK_MONOTONIC);

        if (is_open_for_writing(record, writers, now))
            return WRITES_CONTINUE;
        if (inode)
            inode->closed_at = began;
    }
    return wait_for_next_time_step(now, changed_at) ? WRITES_ENDED : WRITES_CONTINUE;
}
