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
#else
#define COMPAT_SEND(procedure, ...) (rpc_##procedure##_async(__VA_ARGS__) == 0)
#endif

/* The start of libnfs 6's error text for a reply in several RPC fragments. */
#define COMPAT_FRAGMENT_ERROR "Fragment support"

/*
 * The start of libnfs's error text when the server accepted the credentials, and then failed the
 * call.
 */
#define COMPAT_ACCEPTED_ERROR "Server responded"
