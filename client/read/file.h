/*
 * One version of one file. It is mapped, with its bytes and table in a segment that it holds, or it
 * is described: a copy of its table, and its bytes a request away.
 *
 * Opening goes index, then what the name remembers, then the daemon, and ends by mapping whichever
 * segments that led to. A segment can be retired in between; then the file is opened again, and in
 * the end is described instead.
 */
#pragma once

#include "client/call.h"
#include "client/memory/mapping_table.h"
#include "client/read/name.h"

/* Beside FC_WHOLE and FC_CHECK. */
enum file_flag {
    FILE_REUSE_DESCRIPTION = 1 << 16, /* settle for what the name remembers */
    FILE_PEEK = 1 << 17, /* fetch nothing: a file that cannot be mapped fails with -ENODATA */
};

/* Starts as {.name = ...}, and is open once it has a table. */
struct file {
    struct name *name; /* borrowed */
    const struct table *table;
    const struct file_version *version;
    const char *bytes; /* NULL unless mapped */
    struct place place;
    struct description *description;
    bool unverified;
    bool checked;        /* opened with FC_CHECK */
    _Atomic bool missed; /* opening it took a request */
    _Atomic bool stale;  /* a read of it has failed, so it needs opening again */
    int failure;         /* of opening it */
    char *failure_text;
};

/* The hot path, free of system calls. False if it takes file_open(). */
bool file_find(struct file *file);

/*
 * Opens those of `files` that are not open yet. Each may fail by itself, with `failure` set; what
 * is returned is a failure of them all.
 */
int file_open_many(struct file *files, size_t count, unsigned flags, struct call *call);
int file_open(struct file *file, unsigned flags, struct call *call);

/* Back to how it started. */
void file_close(struct file *file);

/* Makes the file's failure the call's, and returns it. */
int file_report_failure(const struct file *file, struct call *call);

/* Whether a read is a hit. Call it once for each, because only the first can be the miss. */
static inline bool file_is_hit(struct file *file)
{
    bool missed = atomic_load_explicit(&file->missed, memory_order_relaxed);

    if (missed)
        file->missed = false;
    return file->bytes && !missed;
}

/* True if reading that much of a file that is not mapped is reason to cache it first. */
static inline bool file_wants_whole(const struct file *file, uint64_t bytes)
{
    return !file->bytes && bytes && bytes >= file->version->size / 4;
}

const char *file_format(const struct file *file);
