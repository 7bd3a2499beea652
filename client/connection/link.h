/*
 * One connection to the daemon, which carries a request and then its reply. A link that fails
 * half-way is broken for good, since its stream is out of step, and so is every link in a forked
 * child. Idle links wait in a small pool, so that each thread's request has one to itself.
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
    uint64_t instance; /* of the daemon at its other end, or 0 while that is unproven */
    bool idle;
    unsigned fd_count;
    int fds[WIRE_MAX_FDS]; /* of the last reply; the link closes them */
    struct address address;
    struct link *next;
};

/* One try, which does not block. */
int link_open(const struct address *address, struct link **opened, struct call *call);
void link_close(struct link *link);

/* Opens a link and waits for a first reply: the kernel accepts even for a daemon that is stopped.
 */
int link_dial(const struct address *address, struct link **dialled, struct call *call);

/* Closes the idle links to any other instance. Returns NULL if none is left. */
struct link *link_take_idle(uint64_t instance);
void link_make_idle(struct link *link);

void link_close_fds(struct link *link);

int link_send(struct link *link, enum wire_type type, const void *body, size_t size,
              struct call *call);

struct link_reply {
    struct iovec into[2]; /* filled in turn; if the first is NULL, `body` is allocated instead */
    char *body;           /* to free(); followed by a NUL */
    size_t size;
};

/* Returns the daemon's own failure, or -EHOSTDOWN if it went away. */
int link_receive(struct link *link, struct link_reply *reply, struct call *call);
