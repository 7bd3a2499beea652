/*
 * Gets calls answered by one export, or says why not. It mounts, deals calls out to the least
 * loaded connection, sends lost ones again, and tells an outage from a refusal. Reads and the
 * other calls have separate connections and threads, so a lookup never waits behind a megabyte.
 */
#pragma once

#include "daemon/common/source_spec.h"
#include "daemon/source/health.h"
#include "daemon/source/nfs/call.h"
#include "daemon/source/nfs/context.h"

enum nfs_queue {
    NFS_QUEUE_METADATA,
    NFS_QUEUE_URGENT_READS,
    NFS_QUEUE_BACKGROUND_READS,
    NFS_QUEUE_COUNT,
};

/* A call, through as many attempts as it takes. An object with no handle is the export's root. */
struct nfs_request {
    struct call call;
    enum nfs_queue queue;

    /* Never inside nfs_client_send(). With any outcome but CALL_ANSWERED, call.text may say more.
     */
    void (*done)(struct nfs_request *request);

    struct nfs_client *client;
    struct channel *channel;
    bool on_root;
    unsigned losses;
    bool remounted;
    double failing_since; /* when its first unanswered attempt went out; else 0 */
};

/*
 * `mounted_root` is the file id that the kernel's mount of this export has, or NULL for a URL. With
 * a mount to fall back on, a first handshake that fails in any way is a refusal.
 */
struct nfs_client *nfs_client_new(struct nfs_context *context, const struct nfs_export *export,
                                  const uint64_t *mounted_root, struct health *health);
void nfs_client_free(struct nfs_client *client);

/* A refusal of the whole export has the outcome CALL_UNREADABLE. */
void nfs_client_send(struct nfs_client *client, struct nfs_request *request);

uint32_t nfs_client_largest_read(const struct nfs_client *client);
void nfs_client_tick(struct nfs_client *client);
void nfs_client_stop(struct nfs_client *client);
