/* libnfs 4, 5 and 6 under one set of names. */
#pragma once

#include <stdbool.h>
#include <sys/time.h>

#include <nfsc/libnfs.h>

#include <nfsc/libnfs-raw-mount.h>
#include <nfsc/libnfs-raw-nfs.h>
#include <nfsc/libnfs-raw.h>

/* Every version exports this, and none declares it in a public header. */
void rpc_set_timeout(struct rpc_context *rpc, int milliseconds);

/* COMPAT_SEND(nfs3_lookup, rpc, ...) is true if the call was queued. */
#ifdef LIBNFS_API_V2

#define COMPAT_SEND(procedure, ...) (rpc_##procedure##_task(__VA_ARGS__) != NULL)
#define COMPAT_SEND_READ(rpc, callback, buffer, arguments, owner) \
    COMPAT_SEND(nfs3_read, rpc, callback, buffer, (arguments)->count, arguments, owner)

/* The bytes went from the socket straight to the buffer. */
#define COMPAT_READ_IS_IN_PLACE true

#else

#define COMPAT_SEND(procedure, ...) (rpc_##procedure##_async(__VA_ARGS__) == 0)
#define COMPAT_SEND_READ(rpc, callback, buffer, arguments, owner) \
    COMPAT_SEND(nfs3_read, rpc, callback, arguments, owner)
#define COMPAT_READ_IS_IN_PLACE false

#endif

/*
 * libnfs 6 must be told the RPC program when it connects. Otherwise it treats a failed READ as a
 * corrupt stream.
 */
static inline int compat_connect(struct rpc_context *rpc, const char *address, int port,
                                 bool may_read, rpc_cb callback, void *owner)
{
    if (COMPAT_READ_IS_IN_PLACE && may_read)
        return rpc_connect_port_async(rpc, address, port, NFS_PROGRAM, NFS_V3, callback, owner);
    return rpc_connect_async(rpc, address, port, callback, owner);
}

/* The start of libnfs 6's error text for a reply in several RPC fragments. */
#define COMPAT_FRAGMENT_ERROR "Fragment support"

/*
 * The start of libnfs's error text when the server accepted the credentials, and then failed the
 * call.
 */
#define COMPAT_ACCEPTED_ERROR "Server responded"
