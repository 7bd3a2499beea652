/*
 * The record of a run: one piece of shared memory that all processes under `featurectl run` map.
 * It has the run's paths, the files that the run has changed (writes.h), and the files that it has
 * read (reads.h). patch() and the preloaded library both use it. Outside a run, patch() makes an
 * anonymous one, which forked workers share.
 *
 * It has no locks, so a process that is killed or stopped cannot block another, and a signal
 * handler may write to it. Entries are never removed.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The environment variable with the path of the record's file. */
#define RECORD_VARIABLE "FEATURECACHE_RUN_RECORD"

enum {
    RECORD_VERSION = 1,
    RECORD_ROOT_BYTES = 1 << 20,
    RECORD_CHANGES = 1 << 19,
    RECORD_FILES = 1 << 18,
    RECORD_WRITER_GROUPS = 63,
    RECORD_WRITERS_IN_GROUP = 64,
};

/* A base name or an inode that the run has changed. Times are CLOCK_MONOTONIC, in nanoseconds. */
struct record_change {
    _Atomic uint64_t key;
    _Atomic uint64_t writers; /* a bit for each group of record.writers, and one for O_RDWR */
    _Atomic int64_t changed_at;
    _Atomic int64_t closed_at; /* when a reader last found that no writer had it open */
};

/* A path under the roots that the run has read. */
struct record_file {
    _Atomic uint64_t key;
    _Atomic int32_t misses;
    _Atomic bool was_served;
    _Atomic bool was_seen_open;
    _Atomic uint8_t reason; /* of the last miss */
    char extension[17];
};

struct record {
    uint32_t version;
    bool check;      /* --check */
    bool any_reader; /* --any-reader */

    _Atomic uint32_t root_bytes;
    _Atomic uint32_t notices; /* how many messages the processes have wanted to print */
    _Atomic bool has_changes;
    _Atomic bool all_may_have_changed;
    _Atomic bool has_misses;
    _Atomic bool has_uncounted_files;
    _Atomic uint64_t served_opens;
    _Atomic uint64_t uncounted_misses;

    char roots[RECORD_ROOT_BYTES]; /* each is in normal form, and ends with a NUL */
    _Atomic int32_t writers[RECORD_WRITER_GROUPS][RECORD_WRITERS_IN_GROUP]; /* process ids */
    struct record_change changes[RECORD_CHANGES];
    struct record_file files[RECORD_FILES];
};

/* Makes a record in a new file, or an anonymous one if `path` is NULL. NULL and errno on failure.
 */
struct record *record_create(const char *path);

/* The record of the run that this process is in. NULL if it has none, or one of another version. */
struct record *record_join(void);

/* Adds an absolute path, unless it is covered already. Returns false if there is no room. */
bool record_add_root(struct record *record, const char *path);

/*
 * Whether `path`, which starts from `directory` as in openat(), is under a root. If so, `absolute`
 * (PATH_MAX bytes) has its normal form. No link is followed. It is async-signal-safe.
 */
bool record_covers(const struct record *record, int directory, const char *path, char *absolute);

/* A quick test that needs no buffer. If it is true, record_covers() is false. */
bool record_excludes(const struct record *record, const char *path);

/*
 * Finds the entry with `key`, which is not 0, in `changes` or `files`. With `add` it claims an
 * empty one if there is none. Returns NULL if it is absent, or if the table is too full.
 */
void *record_find(void *table, size_t count, size_t entry_size, uint64_t key, bool add);

#define RECORD_FIND(table, key, add) \
    record_find(table, sizeof(table) / sizeof *(table), sizeof *(table), key, add)
