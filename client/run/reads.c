#include "client/run/reads.h"

#include <string.h>

#include "proto/path.h"

static struct record_file *find(struct record *record, const char *path, bool add)
{
    return RECORD_FIND(record->files, path_hash(path, strlen(path)).low, add);
}

/* A number, as in the chunk "0.12" of an array, is no extension. Nor is a very long ending. */
static void set_extension(struct record_file *file, const char *path)
{
    const char *dot = strrchr(strrchr(path, '/'), '.');

    if (dot && strlen(dot) < sizeof file->extension && dot[1 + strspn(dot + 1, "0123456789")])
        memcpy(file->extension, dot, strlen(dot));
}

static struct record_file *add(struct record *record, const char *path)
{
    struct record_file *file = find(record, path, true);

    if (!file)
        record->has_uncounted_files = true;
    else if (!*file->extension)
        set_extension(file, path);
    return file;
}

void reads_count_miss(struct record *record, const char *path, enum miss_reason reason)
{
    struct record_file *file = add(record, path);

    record->has_misses = true;
    if (!file) {
        record->uncounted_misses++;
        return;
    }
    file->reason = reason;
    if (file->misses < INT32_MAX / 2)
        file->misses++;
}

void reads_count_served(struct record *record, const char *path, bool was_opened)
{
    struct record_file *file = add(record, path);

    /* Do not write without need: many processes share the entry, and its page is in a file. */
    if (file && !file->was_served)
        file->was_served = true;
    if (was_opened && file && file->misses > 0)
        file->misses--;
    else if (was_opened && !file && record->uncounted_misses)
        record->uncounted_misses--;
}

void reads_count_seen_open(struct record *record, const char *path)
{
    struct record_file *file = add(record, path);

    record->has_misses = true;
    if (file)
        file->was_seen_open = true;
}

bool reads_include(struct record *record, const char *path)
{
    return find(record, path, false);
}

uint64_t reads_misses(const struct record_file *file)
{
    return file->misses > 0 ? (uint64_t)file->misses : file->was_seen_open && !file->was_served;
}
