/*
 * libfeaturecache: arrays from the host's one shared copy of a file. See docs/c-api.md.
 *
 * No call is needed to connect. Every function is safe from any thread and after fork(), and none
 * aborts. One that can fail returns 0 or a negative errno, and fills `error` unless that is NULL.
 * Beside the codes of open(2):
 *
 *   EBADMSG    the file is not in a format that we read, or is damaged
 *   ENOKEY     the file has no array of that name
 *   ERANGE     an index is out of range
 *   EXDEV      the path is outside every source
 *   EHOSTDOWN  there is no daemon, or no answer came in time
 *   ESTALE     a file that is not mapped has changed since fc_open(): open it again
 *   EBUSY      the file keeps changing: it changed during each of three tries to fetch it
 *   EINTR      the hook of fc_set_interrupt() ended a wait
 */
#ifndef FEATURECACHE_H
#define FEATURECACHE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct fc_error {
    int code;
    char text[1024]; /* names the path and the cause */
};

enum fc_flag {
    FC_WHOLE = 1 << 0,       /* most of the file will be read: cache it first, if it fits */
    FC_CHECK = 1 << 1,       /* look at the source now for a newer version */
    FC_NO_WAIT = 1 << 2,     /* fail at once if the daemon or the source is unavailable */
    FC_NO_START = 1 << 3,    /* do not start the user's own daemon */
    FC_CACHED_ONLY = 1 << 4, /* fc_open_fd() fails with ENOSPC if the cache cannot hold the file */
};

/*
 * Files. An open file is one version of that file. Its cached copy stays in RAM until it is closed.
 */

struct fc_file;

int fc_open(const char *path, unsigned flags, struct fc_file **file, struct fc_error *error);
void fc_close(struct fc_file *file);

/*
 * Opens many files in few round trips, and calls `visitor` for each one in order. The visitor gets
 * either `file`, which it must close, or `failure`. Returns an error only for a failure that
 * affects every path, such as having no daemon.
 */
typedef void fc_visitor(void *context, size_t index, struct fc_file *file,
                        const struct fc_error *failure);
int fc_open_many(const char *const *paths, size_t count, unsigned flags, fc_visitor *visitor,
                 void *context, struct fc_error *error);

uint64_t fc_size(const struct fc_file *file);

/* "npy", "npz", "safetensors", "pickle", "torch" or "unknown". */
const char *fc_format(const struct fc_file *file);

/* The shared copy of the file's bytes, valid until fc_close(), or NULL if it is not mapped. */
const void *fc_bytes(const struct fc_file *file);

/* Copies bytes of any file, mapped or not. */
int fc_read(struct fc_file *file, uint64_t offset, size_t length, void *to, struct fc_error *error);

/* Arrays. A key is "motion/exp", or NULL for a file's only array. */

enum { FC_MAX_DIMENSIONS = 32 };

struct fc_array {
    const char *dtype; /* NumPy's "<f2", or PyTorch's "bfloat16"; valid until fc_close() */
    uint32_t item_size;
    uint32_t ndim;
    int64_t shape[FC_MAX_DIMENSIONS];
    int64_t strides[FC_MAX_DIMENSIONS]; /* bytes */
};

/*
 * Returns the keys in the file's own order, followed by NULL, in one block to free(). A file that
 * is just one array, such as an .npy, has the key "".
 */
int fc_keys(const struct fc_file *file, char ***keys, struct fc_error *error);

int fc_describe(const struct fc_file *file, const char *key, struct fc_array *array,
                struct fc_error *error);

struct fc_slice {
    const void *data; /* read-only, and not always aligned */
    void *copy;       /* NULL if `data` is the shared copy */
    struct fc_array array;
};

/*
 * Returns rows [start, stop) of the first axis. A 0-d array counts as one row. For a mapped file
 * this makes no copy and no system call. For any other file it copies only these rows. The slice is
 * valid until it is released or its file is closed, whatever happens to the cache, the source or
 * the daemon.
 */
int fc_slice(struct fc_file *file, const char *key, int64_t start, int64_t stop,
             struct fc_slice *slice, struct fc_error *error);
void fc_slice_release(struct fc_slice *slice);

/* Batches. */

struct fc_window {
    struct fc_file *file;
    int64_t start; /* may be negative, or past the end */
};

enum fc_pad {
    FC_PAD_VALUE,
    FC_PAD_EDGE, /* the nearest real row */
    FC_PAD_WRAP, /* continues from the other end of the array */
};

/*
 * Only `length`, `out` and `out_size` are required. Zero gives the default for every other field.
 */
struct fc_batch {
    const char *key;
    int64_t length; /* rows in each window */
    int axis;       /* the time axis, which comes first in `out` */
    unsigned threads;
    const char *dtype; /* converts to this, such as "<f4" or "bfloat16"; see docs/c-api.md */
    enum fc_pad pad;
    const void *pad_value; /* one element of the output's type */
    void *out;             /* [count][length][row], in C order */
    size_t out_size;
    bool *mask; /* [count][length], true for real rows; may be NULL */
};

/*
 * The rows of every window must have the same shape as those of the first window. The rows of all
 * files that are not mapped are fetched together, in one request.
 */
int fc_gather(const struct fc_window *windows, size_t count, const struct fc_batch *batch,
              struct fc_error *error);

/*
 * Descriptors, for readers that need a real file. They need /proc.
 */

/*
 * Returns in `*fd` a read-only, close-on-exec descriptor with the bytes of one version of a file.
 * It has its own offset, and stays valid whatever happens to the cache, the source or the daemon.
 * Close it with close(). The call waits until the whole file is fetched.
 *
 * A file of up to 1 MiB is a private copy, and needs no request to the daemon if it is cached. A
 * larger file is the host's one copy, so a lock on it is seen by every other reader. If the daemon
 * cannot share a file, the result is a private copy, or ENOSPC for a file of over 256 MiB.
 */
int fc_open_fd(const char *path, unsigned flags, int *fd, struct fc_error *error);

/*
 * Like stat(), for a regular file; a directory is EISDIR. It follows links, needs permission to
 * read the file, and fetches none of it. A cached file needs no call to the source.
 */
int fc_stat(const char *path, unsigned flags, struct stat *attributes, struct fc_error *error);

/*
 * Gives what fc_stat() gave for the file when `fd` was opened, also after dup() and exec(). Returns
 * false if `fd` does not come from fc_open_fd(). It is one readlink(), and is async-signal-safe.
 */
bool fc_fstat(int fd, struct stat *attributes);

/* Directories. */

enum fc_kind {
    FC_FILE, /* or a link to one */
    FC_DIRECTORY,
    FC_LINK,
    FC_OTHER,
};

enum fc_where {
    FC_AT_SOURCE,
    FC_ON_DISK,
    FC_IN_RAM,
};

struct fc_entry {
    const char *name;
    uint64_t size;
    enum fc_kind kind;
    enum fc_where where;
    bool pinned;
    uint32_t dataset; /* the `id` of its dataset in the daemon's status, or 0 */
};

/* The entries sorted by name, in one block to free(). */
int fc_list(const char *path, unsigned flags, struct fc_entry **entries, size_t *count,
            struct fc_error *error);

/* Control. A connection belongs to one thread at a time, and a forked child finds it closed. */

struct fc_connection;

int fc_connect(unsigned flags, struct fc_connection **connection, struct fc_error *error);
void fc_disconnect(struct fc_connection *connection);

/*
 * Sends one JSON request of docs/protocol.md, once, and returns a JSON string to free(). A
 * connection that was lost or interrupted fails every later call with EHOSTDOWN.
 */
int fc_control(struct fc_connection *connection, const char *request, char **reply,
               struct fc_error *error);

/* Settings of the whole process. Change them before other threads use the library. */

/* Overrides FEATURECACHE_SOCKET. NULL removes the override. */
int fc_set_socket(const char *path, struct fc_error *error);

/* The socket that a new connection would try, as a string to free(). */
int fc_get_socket(char **path, struct fc_error *error);

/*
 * `interrupted` is called about ten times a second during a wait. If it returns true, the wait ends
 * with EINTR.
 */
void fc_set_interrupt(bool (*interrupted)(void *context), void *context);

const char *fc_version(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
