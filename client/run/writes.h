/*
 * Lets a run see its own writes at once, although the daemon notices them only later.
 *
 * Before a process changes a file, it records the file's base name and inode. A reader looks up
 * each component of its path, and the inode of the cached copy. So no path has to be resolved, and
 * links and directory descriptors need no special care. A match only means that the file may have
 * changed. The reader then calls stat(), which shows this host's writes at once, and uses the
 * cached copy only if it is of that version. So a false match costs one stat().
 *
 * stat() does not show every write to a file that is still open: times advance in steps, and a map
 * updates them only occasionally. So such a file is left to the source until it is closed.
 */
#pragma once

#include <sys/stat.h>

#include "client/run/record.h"

enum write_kind {
    WRITE_CONTENT,  /* it is opened with O_WRONLY, or its size or attributes are set */
    WRITE_MAPPABLE, /* it is opened with O_RDWR */
    WRITE_NAME,     /* the name is made, removed or renamed */
};

/*
 * Call it just before the change. `path` starts from `directory` as in openat(), and "" is that
 * descriptor's own file. It is async-signal-safe, and may change errno.
 */
void writes_note(struct record *record, int directory, const char *path, enum write_kind kind);

/* Whether the run may have changed what `path` leads to. `inode` is the cached one, or 0. */
bool writes_may_affect(struct record *record, const char *path, uint64_t inode);

enum write_state {
    WRITES_ENDED,     /* a cached copy is right if it has the attributes in `now` */
    WRITES_CONTINUE,  /* do not use the cache */
    WRITES_NOT_FOUND, /* it was removed, or is not mounted here: have the daemon check the source */
};

/* For a path that writes_may_affect(). It may sleep for some milliseconds. */
enum write_state writes_examine(struct record *record, const char *path, struct stat *now);
