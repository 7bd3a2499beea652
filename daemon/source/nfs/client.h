/*
 * The client for one NFS export. It mounts the export, sends each call on the least loaded
 * connection, and sends lost calls again. It distinguishes an outage (no answer) from a refusal (an
 * answer that says no). Reads have their own connections and threads, so that a lookup never waits
 * behind a 1 MiB reply.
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

/* A call and its retries. If `call.object` has no handle, it means the export's root. */
struct nfs_request {
    struct call call;
    enum nfs_queue queue;

    /*
     * Never called inside nfs_client_send(). If the outcome is not CALL_ANSWERED, `call.text` may
     * give the reason.
     */
    void (*done)(struct nfs_request *request);

    struct nfs_client *client;
    struct channel *channel;
    bool on_root;
    unsigned losses;
    bool remounted;
    unsigned postponements; /* how often the server has answered JUKEBOX */
    double retry_at;        /* while it is postponed */
    double failing_since;   /* when its first unanswered attempt went out; else 0 */
};

/*
 * `mounted_root` is the root of the kernel's mount of this export, or NULL for a
 * URL. If there is such a mount, any failure of the first handshake counts as a refusal, so that
 * the source falls back to the kernel.
 */
struct nfs_client *nfs_client_new(struct nfs_context *context, const struct nfs_export *export,
                                  const struct source_file *mounted_root, struct health *health);
void nfs_client_free(struct nfs_client *client);

/* A refusal of the whole export has the outcome CALL_UNREADABLE. */
void nfs_client_send(struct nfs_client *client, struct nfs_request *request);

uint32_t nfs_client_largest_read(const struct nfs_client *client);
void nfs_client_tick(struct nfs_client *client);
void nfs_client_stop(struct nfs_client *client);
