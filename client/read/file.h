/*
 * One version of one file. An open file is in one of two states:
 *
 *   mapped      its bytes and table are in a segment, to which it holds a reference
 *   described   it has a private copy of its table, and each read is a request to the daemon
 *
 * A result that could not be cached is described, but also has a private copy of its bytes.
 *
 * To open a file we try the index, then the description saved in its name, then the daemon. Then we
 * map any segment that the answer refers to. If that segment was retired in the meantime, the file
 * is opened again. After a few tries we ask for a description instead.
 */
#pragma once

#include "client/call.h"
#include "client/memory/mapping_table.h"
#include "client/read/name.h"

/* Internal flags, which can be combined with FC_WHOLE and FC_CHECK. */
enum file_flag {
    FILE_REUSE_DESCRIPTION = 1 << 16, /* accept the description that is saved in the name */
    FILE_PEEK = 1 << 17,    /* fetch nothing: a file that cannot be mapped fails with -ENODATA */
    FILE_NO_FILL = 1 << 18, /* neither opening nor reading caches or parses it */
};

/* Initialise it with only `name` set. It is open when `table` is not NULL. */
struct file {
    struct name *name; /* borrowed */
    const struct table *table;
    const struct file_version *version;
    const char *bytes; /* NULL if each read is a request */
    struct place place;
    struct description *description;
    /* The description is a saved one, and may be out of date. Only a read checks it. */
    bool unverified;
    bool no_fill;        /* the daemon did not parse it, and must not cache it */
    bool checked;        /* opened with FC_CHECK */
    _Atomic bool missed; /* opening it needed a request to the daemon */
    _Atomic bool stale;  /* a read of it has failed, so it needs opening again */
    int failure;         /* why opening failed: a negative errno, or 0 */
    char *failure_text;
    struct lost_versions lost; /* file_close() keeps it */
};

/* The hot path, with no system call. Returns false if the file needs file_open(). */
bool file_find(struct file *file);

/* The same, but if the session has ended it tries once to open another, or else uses the old one.
 */
bool file_find_after_renewal(struct file *file, struct call *call);

/* NULL unless the file is mapped, and its record has them. */
const struct file_attributes *file_attributes(const struct file *file);

/*
 * Opens each of `files` that is not open yet. If one file fails, its `failure` is set. An error is
 * returned only if the whole request failed.
 */
int file_open_many(struct file *files, size_t count, unsigned flags, struct call *call);
int file_open(struct file *file, unsigned flags, struct call *call);

/*
 * A file that is malformed (-EBADMSG) may have been cached while it was still being written. If
 * `failure` is that, and the source was not checked yet, this opens the file again with FC_CHECK.
 * Returns 0 if the caller should retry its read, and otherwise `failure` or the error from opening.
 */
int file_recheck(struct file *file, int failure, struct call *call);

/* The place must have a mapping. */
const struct record *file_record_at(const struct place *place);

/* Opens a closed file whose `place` has a mapping. */
void file_attach_mapping(struct file *file);

/* Opens a closed file on a description, and takes over that reference. */
void file_attach_description(struct file *file, struct description *description);

/* Makes a closed file a second reference to `original`, which is open or has failed. */
void file_share(struct file *file, const struct file *original);

/* Closes the file and keeps its name, so that it can be opened again. */
void file_close(struct file *file);

/* As call_count_lost_version(). It also makes the file the subject of the call's error. */
int file_count_lost_version(struct file *file, const struct file_version *version,
                            struct call *call);

/* Copies the file's failure into the call's error, and returns its code. */
int file_report_failure(const struct file *file, struct call *call);

/*
 * Whether a read counts as a hit. Call it once for each read: only the first read after opening can
 * be the miss.
 */
static inline bool file_is_hit(struct file *file)
{
    bool missed = atomic_load_explicit(&file->missed, memory_order_relaxed);

    if (missed)
        file->missed = false;
    return file->place.mapping && !missed;
}

/*
 * True if the file is not mapped, and the read is so large that the whole file should be cached
 * first.
 */
static inline bool file_wants_whole(const struct file *file, uint64_t bytes)
{
    return !file->bytes && bytes && bytes >= file->version->size / 4;
}

const char *file_format(const struct file *file);
