/*
 * Gets the root handle of an export. The steps are: look up the host, ask the portmapper for any
 * port that was not given, send MOUNT, and test the handle on the NFS port. If an address of the
 * host does not answer, the next one is tried.
 */
#pragma once

#include "daemon/base/blocking_pool.h"
#include "daemon/common/source_spec.h"
#include "daemon/source/nfs/connection.h"

enum { HANDSHAKE_MAX_ADDRESSES = 4 };

struct addresses {
    char each[HANDSHAKE_MAX_ADDRESSES][CALL_ADDRESS_SIZE];
    size_t count;
};

struct handshake {
    void (*done)(struct handshake *handshake);
    bool running;

    /* The result. -EHOSTDOWN is an outage, and any other code a refusal. */
    struct error error;
    struct endpoint server;
    struct source_file root;
    uint32_t largest_read;

    const struct nfs_export *export;
    struct connection *connection;
    struct blocking_pool *resolver;
    struct blocking_call *dns;
    struct addresses addresses;
    size_t address;
    uint16_t mount_port;
    struct identity as;
    struct call call;
};

void handshake_init(struct handshake *handshake, const struct nfs_export *export,
                    struct loop_thread *thread, struct inbox *inbox,
                    void (*done)(struct handshake *handshake));
void handshake_clear(struct handshake *handshake);

void handshake_start(struct handshake *handshake);

/* Stops it permanently. `done` will not be called. */
void handshake_stop(struct handshake *handshake);
