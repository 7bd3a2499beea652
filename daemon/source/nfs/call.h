/*
 * One remote procedure call (RFC 1813), and its translation to and from libnfs's types. A call
 * belongs to a network thread from connection_send() until its task comes back.
 */
#pragma once

#include "daemon/source/query.h"

enum {
    CALL_MAX_GROUPS = 16,    /* the limit of AUTH_SYS */
    CALL_MAX_READ = 1 << 20, /* the most that common servers allow */
    CALL_ADDRESS_SIZE = 64,
};

#define CALL_MACHINE_NAME "featurecache" /* in AUTH_SYS */

enum procedure {
    CALL_FIND_MOUNT_PORT,
    CALL_FIND_NFS_PORT,
    CALL_MOUNT,
    CALL_FSINFO,
    CALL_GETATTR,
    CALL_LOOKUP,
    CALL_ACCESS,
    CALL_READLINK,
    CALL_READDIRPLUS,
    CALL_READDIR,
    CALL_READ,
};

enum outcome {
    CALL_PENDING,
    CALL_ANSWERED,   /* `status` is the server's answer */
    CALL_REJECTED,   /* by the server's RPC layer, as for a `secure` export */
    CALL_LOST,       /* its connection failed; it may be sent again */
    CALL_TIMED_OUT,  /* its timeout passed; the connection stays open */
    CALL_UNREADABLE, /* libnfs cannot read what this server sends */
};

struct endpoint {
    char address[CALL_ADDRESS_SIZE]; /* numeric */
    uint16_t port;
};

struct call {
    struct task task;

    enum procedure procedure;
    struct endpoint to;
    uint64_t server; /* a hash of its name and port */
    /* Files of this file system get the device of the kernel's mount, as they would from stat(). */
    uint64_t mounted_file_system;
    uint64_t mounted_device;
    const struct identity *as;
    struct source_file object; /* its handle and group */
    const char *name;          /* MOUNT, LOOKUP */
    uint32_t count;            /* READ: bytes. ACCESS: rights */
    uint64_t offset;           /* READ. READDIR: the cookie, which the reply updates */
    char verifier[8];          /* READDIR */
    char *buffer;              /* READ */
    struct listing *listing;   /* READDIR adds to it */
    double silence_limit;      /* seconds without a reply before the connection is closed */
    double timeout;            /* seconds without any reply from the server */
    const _Atomic double *silent_since; /* NULL if the call never times out */

    enum outcome outcome;
    int status;       /* -EAGAIN: ask again later. -ESPIPE: list again from the start */
    struct node node; /* the attributes if any came, and the handle from MOUNT and LOOKUP */
    uint32_t value;   /* a port, the largest read, the rights granted or the bytes read */
    bool at_end;      /* READDIR */
    char *text;       /* a link's target, or why the call was not answered */

    /* Used by connection.c. */
    struct connection *connection;
    void (*done)(struct task *task);
    double sent_at;
};

/* ACCESS rights. */
enum {
    CALL_MAY_READ = 1,
    CALL_MAY_SEARCH = 2,
};

struct rpc_context;

/*
 * The groups to send, and their number. If the requester has more than 16, the group that owns the
 * object is always among them.
 */
uint32_t call_choose_groups(const struct call *call, uint32_t groups[CALL_MAX_GROUPS]);

/* Returns false if libnfs refused to queue the call. A READ goes to read_stream.h instead. */
bool call_queue(struct call *call, struct rpc_context *rpc,
                void (*callback)(struct rpc_context *rpc, int status, void *reply, void *owner),
                void *owner);
void call_decode(struct call *call, void *reply);
