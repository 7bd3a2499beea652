/*
 * The socket protocol. A connection carries one request, then its reply, and then the next request.
 * Each message is a header and `size` bytes, in the host's byte order. A reply's fds are attached
 * to its first byte. If a reply's status is negative, its body is an error message. Paths are in
 * normal form (proto/path.h), and end in a NUL. The daemon gets the client's identity from the
 * socket, and never from a message.
 */
#pragma once

#include <errno.h>
#include <stdint.h>

#include "proto/attributes.h"
#include "proto/version.h"

#define WIRE_MAGIC 0x48434346U /* "FCCH" */
#define WIRE_SYSTEM_SOCKET "/run/featurecache/featurecache.sock"

enum {
    WIRE_PROTOCOL = 1,
    WIRE_MAX_REQUEST = 64 << 20,   /* bytes in a request's body */
    WIRE_MAX_PATHS = 1024,         /* in one WIRE_OPEN */
    WIRE_MAX_RANGES = 16384,       /* in one WIRE_READ */
    WIRE_MAX_READ = 64 << 20,      /* bytes asked for by one WIRE_READ */
    WIRE_MAX_FDS = 64,             /* in one reply */
    WIRE_MAX_SMALL_FILE = 1 << 20, /* see WIRE_DESCRIPTOR */
    WIRE_STORE_PIECE = 4 << 20,    /* a result's bytes in one WIRE_STORE */
};

enum wire_type {
    WIRE_HELLO = 1,
    WIRE_SEGMENTS,
    WIRE_OPEN,
    WIRE_READ,
    WIRE_LIST,
    WIRE_CONTROL, /* one JSON object each way: see docs/protocol.md */
    WIRE_STAT,
    WIRE_DESCRIPTOR,
    WIRE_CLAIM,
    WIRE_STORE,
    WIRE_RELEASE,
    WIRE_MOUNTS,
};

struct wire_header {
    uint32_t magic;
    uint16_t protocol;
    uint16_t type;
    int32_t status; /* in a request, 0 or WIRE_KNOWS_MOUNTS */
    uint32_t fd_count;
    uint64_t size;
};

/*
 * WIRE_HELLO has no body. It makes this connection the session of the client's process. The
 * principal's index exists for as long as one of its sessions is open. A second WIRE_HELLO returns
 * the current index, and the same live set and report. The other requests work on any connection,
 * with or without a hello.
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
 * one fd, for each segment that is not retired and that the caller may map. A standalone
 * segment (proto/segment.h) has two: its blocks, and then its bytes. Segments that would take the
 * reply over WIRE_MAX_FDS are left out.
 */
struct wire_segment {
    uint32_t id;
    uint32_t mark; /* into report_page.touched */
    uint64_t size; /* to map */
    uint64_t used; /* the part of it that holds blocks so far */
};

/*
 * A WIRE_OPEN request is this struct, then `count` paths or names of results (proto/result_name.h).
 * With no flag, a file that is small or has no rows is cached if it fits. For any other file the
 * reply only describes it, with its table.
 */
struct wire_open {
    uint32_t flags;
    uint32_t count;
};

enum wire_open_flag {
    WIRE_OPEN_WHOLE = 1 << 0,   /* most of the file will be read: cache it first if it fits */
    WIRE_OPEN_CHECK = 1 << 1,   /* look at the source now */
    WIRE_OPEN_PEEK = 1 << 2,    /* fetch nothing: a file that cannot be mapped is -ENODATA */
    WIRE_OPEN_COPY = 1 << 3,    /* describe the file even if it can be mapped */
    WIRE_OPEN_NO_FILL = 1 << 4, /* do not cache or parse the file, and send no table */
    WIRE_OPEN_MAPS_STANDALONE = 1 << 8, /* without it, a standalone file is only described */
};

/*
 * The reply has one of these for each path, each followed by `size` bytes. They are an error
 * message if `status` is negative, nothing if there is a location, and otherwise the file's table.
 * With -ESTALE, `version` is the one that could not be read; older daemons leave it zero.
 */
struct wire_opened {
    int32_t status;
    uint32_t unused;
    uint64_t location;
    struct file_version version;
    uint64_t size;
};

/*
 * WIRE_READ copies bytes from files that WIRE_OPEN only described, and queues those files for
 * caching. The request is this struct, then `count` ranges, then their paths. The reply is an
 * int32_t status for each range, then the bytes of the ranges whose status is 0. After -ESTALE, the
 * client must send a new WIRE_OPEN.
 */
struct wire_read {
    uint32_t count;
    uint32_t flags;
};

enum wire_read_flag {
    WIRE_READ_NO_FILL = 1 << 0, /* do not queue the files for caching */
};

struct wire_range {
    struct file_version version;
    uint64_t offset;
    uint64_t length;
    uint64_t path; /* offset from the first path; ranges may share one */
};

/*
 * A WIRE_STAT or WIRE_DESCRIPTOR request is a struct wire_open with a count of 1 and no flag but
 * WIRE_OPEN_CHECK, then the path. The reply is this struct. WIRE_STAT fetches nothing.
 *
 * WIRE_DESCRIPTOR caches the file first, if it fits. For a file of over WIRE_MAX_SMALL_FILE bytes
 * the reply also has a newly opened, read-only fd of the bytes of its standalone segment. If there
 * is no fd, the client makes a private copy.
 */
struct wire_stat {
    struct file_version version;
    struct file_attributes attributes;
    uint32_t is_resident;
    uint32_t was_fetched; /* the request waited for the file to be cached */
};

/*
 * A WIRE_LIST request is a directory's path. For each entry, the reply has this struct, then the
 * name and its NUL.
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

/*
 * WIRE_CLAIM asks to be the one who makes a result. The request is this struct, then the result's
 * name. A connection has at most one claim. That ends with the connection, with its next
 * WIRE_CLAIM, with a WIRE_STORE that succeeds, or with WIRE_RELEASE, which has no body.
 */
struct wire_claim {
    uint32_t flags;
};

enum wire_claim_flag {
    WIRE_CLAIM_WAIT = 1 << 0, /* if it is busy, wait a few seconds for that to change */
};

struct wire_claimed {
    uint32_t state;
};

enum wire_claim_state {
    WIRE_CLAIM_GRANTED,
    WIRE_CLAIM_DONE, /* the result exists */
    WIRE_CLAIM_BUSY, /* another connection has the claim */
};

/*
 * WIRE_STORE sends a result in pieces, in order and on one connection. Each request is this struct,
 * then the result's name, then WIRE_STORE_PIECE bytes, or all that are left. It needs no claim.
 */
struct wire_store {
    struct file_version source; /* of the file that was decoded */
    uint64_t size;              /* of the whole result */
    uint64_t offset;            /* of this piece */
};

/*
 * The reply to the last piece; the other replies are empty. After the first two outcomes,
 * `version` is the result's, and its table follows.
 */
struct wire_stored {
    uint32_t outcome;
    uint32_t unused;
    struct file_version version;
};

enum wire_store_outcome {
    WIRE_STORE_IN_RAM,
    WIRE_STORE_NOT_IN_RAM, /* there was no room, except perhaps on the disk tier */
    WIRE_STORE_EXISTS,     /* another result came first, and is kept */
    WIRE_STORE_STALE,      /* `source` is not the file's current version */
};

/*
 * A client in a container may have a source mounted at a path of its own. The daemon serves that
 * path once the client's stat() of the mount agrees with its own. While it waits for one, it
 * refuses each request that may name a path and is marked WIRE_KNOWS_MOUNTS with WIRE_MOUNTS_FIRST.
 *
 * The client then sends an empty WIRE_MOUNTS. The reply has this struct and a path for each
 * directory in question. The client fills in the structs and sends that back, until a reply is
 * empty. Then it sends its request again.
 */
struct wire_mount {
    uint64_t inode; /* 0 if stat() fails */
    int64_t mtime_ns;
    int64_t ctime_ns;
    uint32_t needs_times; /* if 0, cached attributes will do */
    uint32_t unused;
};

enum {
    WIRE_KNOWS_MOUNTS = 1,
    WIRE_MOUNTS_FIRST = -ENOTUNIQ,
};
