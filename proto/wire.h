/*
 * The socket protocol. A connection carries one request, then its reply, in turn. Each is a header
 * and `size` bytes, in the host's byte order. A reply's fds ride on its first byte. A reply whose
 * status is negative has a sentence as its body. Paths are in normal form (proto/path.h), and end
 * in a NUL. The daemon knows who is asking from the socket, never from a message.
 */
#pragma once

#include <stdint.h>

#include "proto/version.h"

#define WIRE_MAGIC 0x48434346U /* "FCCH" */
#define WIRE_SYSTEM_SOCKET "/run/featurecache/featurecache.sock"

enum {
    WIRE_PROTOCOL = 1,
    WIRE_MAX_REQUEST = 64 << 20, /* bytes in a request's body */
    WIRE_MAX_PATHS = 1024,       /* in one WIRE_OPEN */
    WIRE_MAX_RANGES = 16384,     /* in one WIRE_READ */
    WIRE_MAX_READ = 64 << 20,    /* bytes asked for by one WIRE_READ */
    WIRE_MAX_FDS = 64,           /* in one reply */
};

enum wire_type {
    WIRE_HELLO = 1,
    WIRE_SEGMENTS,
    WIRE_OPEN,
    WIRE_READ,
    WIRE_LIST,
    WIRE_CONTROL, /* one JSON object each way: see docs/protocol.md */
};

struct wire_header {
    uint32_t magic;
    uint16_t protocol;
    uint16_t type;
    int32_t status;
    uint32_t fd_count;
    uint64_t size;
};

/*
 * WIRE_HELLO has no body. It makes the connection a process's session, which keeps the principal's
 * index alive until it closes. Sent again, it returns the current index and the same other pages.
 * The other requests work on any connection, with or without a hello.
 */
enum wire_hello_fd {
    WIRE_FD_INDEX,
    WIRE_FD_LIVE_SET,
    WIRE_FD_REPORT,
    WIRE_HELLO_FDS,
};

struct wire_welcome {
    uint64_t instance; /* differs for each run of the daemon; segment ids belong to one run */
};

/*
 * WIRE_SEGMENTS asks for up to WIRE_MAX_FDS uint32_t segment ids. The reply has one of these, and
 * one fd, for each that is still kept and that the caller may map.
 */
struct wire_segment {
    uint32_t id;
    uint32_t mark; /* into report_page.touched */
    uint64_t size; /* to map */
    uint64_t used; /* the part of it that holds blocks so far */
};

/*
 * WIRE_OPEN is this, then `count` paths. With no flag, a file that is small or has no rows is
 * cached if it fits, and any other is only described.
 */
struct wire_open {
    uint32_t flags;
    uint32_t count;
};

enum wire_open_flag {
    WIRE_OPEN_WHOLE = 1 << 0, /* most of the file will be read: cache it first if it fits */
    WIRE_OPEN_CHECK = 1 << 1, /* look at the source now */
    WIRE_OPEN_PEEK = 1 << 2,  /* fetch nothing: a file that cannot be mapped is -ENODATA */
    WIRE_OPEN_COPY = 1 << 3,  /* describe the file even if it can be mapped */
};

/*
 * The reply has one of these for each path, each followed by `size` bytes: a sentence if `status`
 * is negative, nothing if there is a location, and otherwise the file's table.
 */
struct wire_opened {
    int32_t status;
    uint32_t unused;
    uint64_t location;
    struct file_version version;
    uint64_t size;
};

/*
 * WIRE_READ copies bytes of files that were described rather than mapped, and queues those files
 * for caching. It is this, then `count` ranges, then their paths. The reply is an int32_t status
 * for each range, then the bytes of those whose status is 0. -ESTALE asks for a new WIRE_OPEN.
 */
struct wire_read {
    uint64_t count;
};

struct wire_range {
    struct file_version version;
    uint64_t offset;
    uint64_t length;
    uint64_t path; /* offset from the first path; ranges may share one */
};

/* WIRE_LIST is a directory's path. The reply has one of these, then a name and its NUL, per entry.
 */
struct wire_entry {
    uint64_t size;
    uint8_t kind;
    uint8_t where;
    uint8_t pinned;
    uint8_t unused;
    uint32_t dataset; /* its id in a status, or 0 */
};

enum wire_kind {
    WIRE_FILE,
    WIRE_DIRECTORY,
    WIRE_LINK, /* a link that leads to a file is a WIRE_FILE; this is any other */
    WIRE_OTHER,
};

enum wire_where {
    WIRE_AT_SOURCE,
    WIRE_ON_DISK,
    WIRE_IN_RAM,
};
