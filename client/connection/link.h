/*
 * A link is one connection to the daemon. It carries one request and its reply at a time. If it
 * fails in the middle of a message it cannot be used again, because the position in the stream is
 * lost. A forked child cannot use its parent's links either. Idle links are kept in a small pool,
 * so that threads can make requests at the same time.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#include "client/call.h"
#include "client/connection/address.h"
#include "proto/wire.h"

struct link {
    int fd;            /* -1 once broken */
    uint64_t inode;    /* of the socket */
    uint64_t instance; /* of the daemon at the other end, or 0 until that is verified */
    bool idle;
    unsigned fd_count;
    int fds[WIRE_MAX_FDS]; /* of the last reply; the link closes them */
    struct address address;
    struct link *next;
};

/* Tries once to connect, without blocking. */
int link_open(const struct address *address, struct link **opened, struct call *call);
void link_close(struct link *link);

/*
 * Opens a link and waits for one reply. A successful connect() is not enough, because the kernel
 * accepts connections even while the daemon is stopped.
 */
int link_dial(const struct address *address, struct link **dialled, struct call *call);

/*
 * Returns an idle link to this instance of the daemon, or NULL. Closes idle links to other
 * instances.
 */
struct link *link_take_idle(uint64_t instance);
void link_make_idle(struct link *link);

void link_close_fds(struct link *link);

/* Gives the caller the last fd of the reply, which must have one. */
int link_take_fd(struct link *link);

int link_send(struct link *link, enum wire_type type, const void *body, size_t size,
              struct call *call);

struct link_reply {
    struct iovec into[2]; /* filled in order; if the first is NULL, `body` is allocated instead */
    char *body;           /* to free(); followed by a NUL */
    size_t size;
};

/*
 * Returns the error that the daemon replied with, if any, or -EHOSTDOWN if the connection was lost.
 */
int link_receive(struct link *link, struct link_reply *reply, struct call *call);
